use super::*;

fn parse(text: &str) -> Result<UserFile> {
    UserFile::from_toml(&user_toml::parse(Path::new("ops.toml"), text.as_bytes())?)
}

#[test]
fn spellings_of_one_operator_agree() {
    for text in [
        "[operators]\naclnnMyOp = ['read optional', 'write indexed list']",
        "[Operator]\nACLNNMYOP = ['bias: IN Optional', 'cache: read/write list indexed']",
        "operators.MyOp = 'optional input, indexed output list,'",
        "[[operators]]\naclnnMyOpGetWorkspaceSize = ['r optional', 'read_write indexed list']",
    ] {
        let file = parse(text).unwrap();
        let found: Vec<_> = (file.operator("aclnnMyOp").unwrap().parameters.iter())
            .map(|p| (p.role.effect, p.role.indexed, p.length, p.optional))
            .collect();
        let expected =
            [(Effect::Read, false, Length::One, true), (Effect::Write, true, Length::Any, false)];
        assert_eq!(found, expected, "{text}");
    }
}

#[test]
fn a_kernels_exact_name_wins_and_then_the_first_pattern() {
    let text = "[kernels]\n'z*' = ['write 0x10']\n'*' = ['read']\nzero = ['write 4_096 bytes']";
    let file = parse(text).unwrap();
    let argument =
        |effect, bytes| [KernelArgument { role: Role { effect, indexed: false }, bytes }];
    assert_eq!(file.kernel("Zero").unwrap(), argument(Effect::Write, Some(4096)));
    assert_eq!(file.kernel("zip").unwrap(), argument(Effect::Write, Some(16)));
    assert_eq!(file.kernel("add").unwrap(), argument(Effect::Read, None));
    assert!(parse("").unwrap().kernel("add").is_none());
}

#[test]
fn mistakes_are_named_with_their_line() {
    for (text, expected) in [
        ("[operators]\nA = [\n'read',\n'wirte']", "4: `A`, tensor 2: unknown word `wirte`"),
        ("[operators]\nA = ['list']", "2: `A`, tensor 1: say whether it is read"),
        ("[operators]\nA = ['read untouched']", "2: `A`, tensor 1: it cannot be both"),
        ("[operators]\nA = ['maybe read']", "2: `A`, tensor 1: `maybe` goes only with `write`"),
        ("[operators]\nA = ['read 8']", "2: `A`, tensor 1: only a kernel's pointers take a size"),
        ("[operators]\nA = 'read'\naclnna = 'read'", "3: `aclnna` is described twice"),
        ("[operators]\n'A*' = 'read'", "2: `A*` is not an operator's name"),
        ("\n[operators.A]\nx = 'read'", "2: `A`: list its tensors in order"),
        ("[kernels]\nk = ['read list']", "2: `k`, tensor 1: a kernel's pointer is never"),
        ("[kernels]\nk = ['read -4']", "2: `k`, tensor 1: unknown word `-4`"),
        ("[kernels]\nk = ['read 4 8']", "2: `k`, tensor 1: it has two sizes"),
        ("[kernels]\n'k[' = ['read']", "2: `k[` is not a pattern"),
        ("aclnnA = ['read']", "1: unknown key `aclnnA`; expected one of operators, kernels"),
    ] {
        let message = parse(text).err().expect(text).to_string();
        assert!(message.starts_with(&format!("ops.toml:{expected}")), "{message}");
    }
}
