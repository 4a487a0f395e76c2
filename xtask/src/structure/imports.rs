//! Which top-level modules of a crate name which others. Code under `#[cfg(test)]` is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ExprLit, ImplItemFn, Item, ItemMod, ItemUse, Lit, Macro, UseTree};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    pub from: String,
    pub to: String,
    pub file: PathBuf,
}

pub struct Imports(BTreeSet<Import>);

impl Imports {
    pub fn of_crate(root: &Path) -> Self {
        let mut walk = Walk { folder: root.with_file_name(""), ..Walk::default() };
        walk.file(root.into());
        let mut imports = BTreeSet::new();
        for Import { from, to: name, file } in walk.mentions {
            let owner = walk.root_imports.get(&name).unwrap_or(&name);
            let owners = walk.top_level.iter().filter(|it| *it == owner || name == "*");
            for to in owners.filter(|it| **it != from) {
                imports.insert(Import { from: from.clone(), to: to.clone(), file: file.clone() });
            }
        }
        Self(imports)
    }

    /// The imports from which other imports lead back.
    pub fn in_cycles(&self) -> impl Iterator<Item = &Import> {
        self.0.iter().filter(|import| self.reached_from(&import.to).contains(&*import.from))
    }

    fn reached_from<'a>(&'a self, start: &'a str) -> BTreeSet<&'a str> {
        let (mut reached, mut open) = (BTreeSet::new(), vec![start]);
        while let Some(module) = open.pop() {
            if reached.insert(module) {
                open.extend(self.0.iter().filter(|it| it.from == module).map(|it| &*it.to));
            }
        }
        reached
    }
}

#[derive(Default)]
struct Walk {
    /// The folder of the crate's root file.
    folder: PathBuf,
    file: PathBuf,
    /// The path of the module that is being read, which is empty for the root.
    module: Vec<String>,
    top_level: BTreeSet<String>,
    /// For each name that the root imports or re-exports, the first word of its path.
    root_imports: BTreeMap<String, String>,
    /// The names of the root that modules use. Here `to` is such a name, and not yet a module.
    mentions: Vec<Import>,
}

impl Walk {
    fn file(&mut self, path: PathBuf) {
        let text = fs::read_to_string(&path);
        let text = text.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let syntax = syn::parse_file(&text);
        let syntax = syntax.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let outer = std::mem::replace(&mut self.file, path);
        self.visit_file(&syntax);
        self.file = outer;
    }

    /// Notes a path if it leads through the crate's root.
    fn mention(&mut self, path: &[String]) {
        let Some(from) = self.module.first() else { return };
        let climbs = path.iter().take_while(|word| *word == "super").count();
        let name = match path {
            [first, name, ..] if first == "crate" => Some(name),
            _ if climbs == self.module.len() => path.get(climbs),
            _ => None,
        };
        let file = &self.file;
        let import =
            |to: &String| Import { from: from.clone(), to: to.clone(), file: file.clone() };
        self.mentions.extend(name.map(import));
    }

    fn use_tree(&mut self, tree: &UseTree, prefix: &[String]) {
        let with = |word: String| [prefix, &[word]].concat();
        let (path, name) = match tree {
            UseTree::Path(it) => return self.use_tree(&it.tree, &with(it.ident.to_string())),
            UseTree::Group(it) => return it.items.iter().for_each(|it| self.use_tree(it, prefix)),
            UseTree::Name(it) => (with(it.ident.to_string()), it.ident.to_string()),
            UseTree::Rename(it) => (with(it.ident.to_string()), it.rename.to_string()),
            UseTree::Glob(_) => (with("*".into()), "*".into()),
        };
        self.mention(&path);
        if self.module.is_empty() {
            let first = path.into_iter().find(|word| word != "crate" && word != "self");
            self.root_imports.extend(first.map(|first| (name, first)));
        }
    }

    /// A macro's input has no syntax tree, so its paths are read from its tokens.
    fn tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens {
            if matches!(&token, TokenTree::Punct(it) if it.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 {
                self.mention(&std::mem::take(&mut path));
            }
            match token {
                TokenTree::Ident(word) => path.push(word.to_string()),
                TokenTree::Group(group) => self.tokens(group.stream()),
                _ => {}
            }
        }
        self.mention(&path);
    }
}

impl Visit<'_> for Walk {
    fn visit_item(&mut self, item: &Item) {
        let attributes = match item {
            Item::Fn(it) => &it.attrs[..],
            Item::Impl(it) => &it.attrs,
            Item::Mod(it) => &it.attrs,
            Item::Use(it) => &it.attrs,
            _ => &[],
        };
        if !only_in_tests(attributes) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, method: &ImplItemFn) {
        if !only_in_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        self.module.push(module.ident.to_string());
        self.top_level.insert(self.module[0].clone());
        if module.content.is_some() {
            visit::visit_item_mod(self, module);
        } else if let Some(path) = path_attribute(&module.attrs) {
            self.file(self.file.with_file_name(path));
        } else {
            let stem = self.folder.join(self.module.join("/"));
            let flat = stem.with_extension("rs");
            self.file(if flat.exists() { flat } else { stem.join("mod.rs") });
        }
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.use_tree(&item.tree, &[]);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mention(&path.segments.iter().map(|it| it.ident.to_string()).collect::<Vec<_>>());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &Macro) {
        self.tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }
}

/// The value of `#[path = "…"]`.
fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    let attribute = attributes.iter().find(|it| it.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(path), .. }) => Some(path.value()),
        _ => None,
    }
}

fn only_in_tests(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    conditions.any(|it| it.parse_args::<syn::Ident>().is_ok_and(|word| word == "test"))
}
