//! Reads the calls that op-plugin generates from the `gen_opapi` entries of its function list, by
//! writing the C++ that each stands for and reading that as any other call site.

use super::call_sites::{self, Call};

/// The keys of a `gen_opapi` entry that do not name a result.
const SETTINGS: [&str; 6] = [
    "exec",
    "new_params",
    "structured_inherit",
    "integral_identity_tensor",
    "cpu_scalar_h2d",
    "cpu_scalar_op",
];

pub fn calls(yaml: &str) -> Vec<(String, Call)> {
    let functions = yaml.split("- func:").skip(1).filter_map(function);
    functions.flat_map(|text| call_sites::calls(&text)).collect()
}

fn function(entry: &str) -> Option<String> {
    let (schema, settings) = (entry.lines().next()?, entry.split_once("gen_opapi:")?.1);
    let parameters = parameters(schema)?;
    let (mut locals, mut results, mut executions) = (String::new(), Vec::new(), Vec::new());
    let (mut section, mut section_indent) = ("", usize::MAX);
    for line in settings.lines().skip(1).filter(|line| !line.trim_start().starts_with('#')) {
        let Some((key, value)) = line.trim().split_once(':') else { continue };
        let value = value.trim().trim_matches('\'');
        let indent = line.len() - line.trim_start().len();
        if section.is_empty() || indent == section_indent {
            (section, section_indent) = (key, indent);
            if !SETTINGS.contains(&key) && parameters.iter().all(|(_, name)| *name != key) {
                locals += &format!("Tensor {key} = empty();");
                results.push(key);
            }
        } else if indent < section_indent {
            break;
        } else if section == "new_params" {
            locals += &format!("auto {key} = {value};");
        }
        if key == "exec" {
            executions.push(value);
        }
    }
    let names = parameters.iter().map(|(_, name)| *name);
    let implied: Vec<_> = names.chain(results.iter().copied()).collect();
    for execution in executions {
        let arguments = if execution.contains(',') { &[][..] } else { &implied };
        locals += &format!("EXEC_NPU_CMD({});", [&[execution], arguments].concat().join(","));
    }
    results.extend(parameters.iter().filter(|(kind, _)| kind.ends_with('&')).map(|(_, name)| name));
    let declared: Vec<_> = parameters.iter().map(|(kind, name)| format!("{kind} {name}")).collect();
    Some(format!("f({}) {{ {locals} return {{ {} }}; }}", declared.join(","), results.join(",")))
}

/// The C++ type and the name of each parameter in `add.out(Tensor self, *, Tensor(a!) out) -> …`.
fn parameters(schema: &str) -> Option<Vec<(&'static str, &str)>> {
    let list = schema.split_once('(')?.1.rsplit_once(") ->")?.0;
    let parameters = list.split(", ").filter_map(|parameter| {
        let (kind, name) = parameter.split('=').next()?.trim().rsplit_once(' ')?;
        let kind = match (kind.contains('['), kind.ends_with('?'), kind.contains('!')) {
            _ if !kind.starts_with("Tensor") => "int",
            (true, _, true) => "TensorList&",
            (true, _, false) => "TensorList",
            (false, true, true) => "optional<Tensor>&",
            (false, true, false) => "optional<Tensor>",
            (false, false, true) => "Tensor&",
            (false, false, false) => "Tensor",
        };
        Some((kind, name))
    });
    Some(parameters.collect())
}
