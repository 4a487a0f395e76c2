//! What the built-in table says of the launches that common models make.

use super::*;

/// One letter for each role, a capital if it is indexed, and `?` after an incomplete answer.
fn spelled(roles: Option<Roles>) -> String {
    let roles = roles.expect("the operator is known");
    let letters = roles.roles.iter().map(|role| {
        let letter = match role.effect {
            Effect::Read => 'r',
            Effect::Write => 'w',
            Effect::MaybeWrite => 'm',
            Effect::Untouched => '-',
        };
        if role.indexed { letter.to_ascii_uppercase() } else { letter }
    });
    letters.chain((!roles.complete).then_some('?')).collect()
}

fn presence(letters: &str) -> Vec<bool> {
    letters.trim_end_matches('?').chars().map(|letter| letter != '-').collect()
}

fn described(lines: &str) -> Operators {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("[operators]\n{lines}")).unwrap();
    Operators::load(Some(file.path())).unwrap()
}

/// The roles of a hand-written operator's entries, which are present where `letters` are.
fn listed(operators: &Operators, name: &str, letters: &str, follows_creation: bool) -> String {
    let listing = Listing { present: presence(letters), follows_creation };
    spelled(operators.by_listing(Names { launched: name, prepared: name }, &listing))
}

/// Reads `inputs > outputs`. A dash is a null, and a digit is the input at that position again.
fn definition(launch: &str) -> Definition {
    let (inputs, outputs) = launch.split_once(" > ").unwrap();
    let output = |letter: char| match letter.to_digit(10) {
        Some(input) => Output::InPlace(input as usize),
        None if letter == '-' => Output::Absent,
        None => Output::Separate,
    };
    Definition { inputs: presence(inputs), outputs: outputs.chars().map(output).collect() }
}

fn defined(operators: &Operators, name: &str, launch: &str) -> String {
    let names = Names { launched: &format!("aclnn{name}"), prepared: "" };
    spelled(Some(operators.by_definition(names, &definition(launch))))
}

fn check_arguments(cases: &[(&str, &str)]) {
    let operators = Operators::load(None).unwrap();
    for &(name, expected) in cases {
        let hits: Vec<_> = presence(expected).into_iter().map(Argument::untyped).collect();
        let found = operators.by_arguments(&format!("aclnn{name}"), &hits);
        assert_eq!(spelled(found), expected, "{name}");
    }
}

#[test]
fn every_line_parses_and_every_override_finds_its_parameter() {
    let table = OperatorTable::built_in();
    let parsed = table.names().map(|name| (name, table.signature(name).unwrap()));
    let errors: Vec<_> =
        parsed.filter_map(|(name, s)| Some(format!("{name}: {}", s.err()?))).collect();
    assert!(errors.is_empty(), "{errors:#?}");
    assert!(table.names().count() > 1000);
    for name in table.names_with_sides() {
        let forms = table.sides(name).unwrap().unwrap();
        let mut outputs = forms.iter().flat_map(|form| &form.outputs);
        assert!(outputs.all(|output| output.role.effect.writes()), "{name}");
    }
}

#[test]
fn inference_is_exact() {
    check_arguments(&[
        ("Add", "rrw"),
        ("InplaceAdd", "wr"),
        ("InplaceCopy", "wr"),
        ("InplaceFillScalar", "w"),
        ("Addmm", "rrrw"),
        ("Matmul", "rrw"),
        ("BatchMatMul", "rrw"),
        ("Embedding", "Rrw"),
        ("LayerNorm", "rrrwww"),
        ("LayerNorm", "r--www"),
        ("RmsNorm", "rrww"),
        ("AddRmsNorm", "rrrwww"),
        ("SWhere", "rrrw"),
        ("Topk", "rww"),
        ("SplitWithSize", "rwww"),
        ("FlashAttentionScore", "rrr---rwwww"),
        ("ApplyRotaryPosEmbV2", "wwrr"),
        ("MoeGatingTopKSoftmax", "rwww"),
        ("MoeInitRoutingV3", "rrwwww"),
    ]);
}

#[test]
fn training_is_exact() {
    check_arguments(&[
        ("SoftmaxBackward", "rrw"),
        ("TanhBackward", "rrw"),
        ("DropoutGenMaskV2", "w"),
        ("DropoutDoMask", "rrw"),
        ("EmbeddingDenseBackward", "rrw"),
        ("ApplyAdamW", "wwwrrrrrrrr"),
        ("ApplyAdamWV2", "www-rr"),
        ("ApplyAdamWV2", "wwwwrr"),
        ("ForeachAddListV2", "rrrrrrwww"),
        ("ForeachAddScalar", "rrrww"),
        ("ForeachAddcdivScalarList", "rrrrrrrww"),
        ("ForeachZeroInplace", "www"),
        ("ForeachNonFiniteCheckAndUnscale", "wwwr"),
    ]);
}

#[test]
fn an_empty_optional_may_leave_a_hit_or_none() {
    check_arguments(&[("Convolution", "rrrw"), ("Convolution", "rr-w"), ("Convolution", "rrw")]);
}

#[test]
fn only_the_partly_touched_tensor_is_indexed() {
    check_arguments(&[
        ("IndexPutImpl", "Wrrr"),
        ("Index", "Rrrw"),
        ("InplaceScatter", "Wrr"),
        ("ScatterAdd", "RrrW"),
        ("InplaceMaskedFillScalar", "wr"),
        ("GroupedMatmulV5", "rRrw"),
    ]);
}

#[test]
fn doubt_is_a_read_and_not_complete() {
    check_arguments(&[
        ("BatchNorm", "rrrrrwww?"),
        ("BatchNorm", "rrr--www"),
        // Too many tensors, and too few.
        ("Add", "rrrr?"),
        ("ForeachAddListV2", "rrrr?"),
        ("Embedding", "RR?"),
        // Three parameters with no momentum, or two with it.
        ("FusedSgd", "wwrrrrr?"),
    ]);
    assert_eq!(
        Operators::load(None).unwrap().by_arguments("aclnnNoSuchThing", &[Argument::Untyped]),
        None
    );
}

#[test]
fn the_types_of_the_tensors_tell_readings_apart() {
    let operators = Operators::load(None).unwrap();
    for (name, types, expected) in [
        // One quantised product with a bias, and two plain ones.
        ("aclnnGroupedMatmulV5", "fffffif", "rRRRRrw"),
        ("aclnnGroupedMatmulV5", "ffff-ff", "rrRR-ww"),
        // One tensor with a mask, and two without.
        ("aclnnScatterList", "fiff", "Wrrr"),
        ("aclnnScatterList", "ffif", "WWrr"),
        // With a smoothing scale, and with an offset for a result.
        ("aclnnDynamicQuantV2", "ffbf", "rrww"),
        ("aclnnDynamicQuantV2", "fbff", "rwww"),
    ] {
        let hit = |letter| match letter {
            'f' => Argument::Of(Items::Floats),
            'i' => Argument::Of(Items::Indices),
            'b' => Argument::Of(Items::Other),
            _ => Argument::Absent,
        };
        let hits: Vec<_> = types.chars().map(hit).collect();
        assert_eq!(spelled(operators.by_arguments(name, &hits)), expected, "{name} {types}");
    }
}

#[test]
fn a_tensor_passed_for_its_shape_is_untouched() {
    let roles = Operators::load(None)
        .unwrap()
        .by_arguments("aclnnAvgPool2dBackward", &[Argument::Untyped; 3]);
    assert_eq!(spelled(roles), "r-w");
}

#[test]
fn lists_of_hundreds_are_resolved() {
    let (reads, writes) = ("r".repeat(900), "w".repeat(300));
    check_arguments(&[
        ("Cat", &format!("{reads}w")),
        ("ForeachAddcmulScalar", &format!("{reads}r{writes}")),
    ]);
}

#[test]
fn libnnopbases_lists_are_split_where_the_operator_splits_them() {
    let operators = Operators::load(None).unwrap();
    for (name, expected) in [
        ("aclnnAdd", "rrw"),
        // It forwards to aclnnAdd, with its first tensor as the output.
        ("aclnnInplaceAdd", "rrw"),
        ("aclnnInplaceMuls", "rw"),
        // These two list no output.
        ("aclnnInplaceCopy", "wr"),
        ("aclnnApplyAdamW", "wwwrrrrrrrrr"),
        ("aclnnNonzero", "rM"),
        ("aclnnMaskedSelect", "RrM"),
        ("aclnnUnique2", "rWwM"),
        ("aclnnIndexPutImpl", "RrrW"),
        // It lists too little to be checked.
        ("aclnnFFNV3", "r?"),
        // Other releases, with one more input and with one fewer.
        ("aclnnLayerNorm", "rrrrwww?"),
        ("aclnnLayerNorm", "rrrrw?"),
        ("aclnnInplaceCopy", "rrr?"),
        // No source is public for these.
        ("aclnnRmsNorm", "rrww"),
        ("aclnnIncreFlashAttentionV4", "rRRrrrrrrrrrrrw"),
        ("aclnnApplyRotaryPosEmb", "rrrrww"),
        ("aclnnApplyRotaryPosEmb", "rrrr?"),
    ] {
        assert_eq!(listed(&operators, name, expected, false), expected, "{name}");
    }
}

#[test]
fn an_operator_that_prepares_itself_under_a_private_name_is_known_by_its_launch() {
    let names =
        Names { launched: "aclnnPromptFlashAttentionV3", prepared: "InnerPromptFlashAttention" };
    let listing = Listing { present: presence("rrr-r-----w"), follows_creation: false };
    assert_eq!(spelled(Operators::load(None).unwrap().by_listing(names, &listing)), "rrr-r-----w");
}

#[test]
fn a_list_in_the_order_of_the_call_may_lack_optional_tensors() {
    let operators = Operators::load(None).unwrap();
    for (name, expected) in [
        ("aclnnPromptFlashAttentionV3", "rrrrw"),
        ("aclnnFusedInferAttentionScoreV3", "rRRww"),
        ("aclnnKvRmsNormRopeCache", "rrrrrWWww"),
        ("aclnnQkvRmsNormRopeCache", "rrrrrrwWW"),
        ("aclnnApplyRotaryPosEmb", "wwrr"),
        ("aclnnScatterNdUpdateV2", "Wrr"),
        ("aclnnFFNV3", "rrrw"),
        ("aclnnGroupedMatmulV4", "rRrw"),
    ] {
        assert_eq!(listed(&operators, name, expected, true), expected, "{name}");
        assert!(listed(&operators, name, expected, false).ends_with('?'), "{name}");
    }
    // Two tensors that were made in the reverse order look the same as an input and an output.
    let operators = described("aclnnMine = ['write', 'read']");
    assert_eq!(listed(&operators, "aclnnMine", "wr", true), "rr?");
}

#[test]
fn only_the_indexed_tensors_of_a_generated_operator_are_indexed() {
    let operators = Operators::load(None).unwrap();
    let attention = "xxx-x-------x------------- > oo";
    for (name, launch, expected) in [
        ("FusedInferAttentionScoreV2", attention, "rRR-r-------r-------------ww"),
        ("FusedInferAttentionScoreV3", attention, "rRR-r-------r-------------ww"),
        ("FusedInferAttentionScoreV4", attention, "rRR-r-------r-------------ww"),
        ("IncreFlashAttentionV4", "xxx---------x- > o", "rRR---------r-w"),
        ("KvRmsNormRopeCache", "xxxxxxx---- > 56oo", "rrrrrWW------ww"),
        // Its definition calls the state an input.
        ("CausalConv1d", "xx-xxx-- > o", "rr-Wrr--w"),
        ("MoeLowLatencyCombineV2", "xxxxx------------ > o-", "rrrrr------------w-"),
        ("FusedDeepMoe", "xxxxxx-x > oo", "rrRRRR-rww"),
        ("NoSuchThing", "xx > o", "rrw"),
        // Whether it is written depends on a flag.
        ("DistributeBarrier", "x > 0", "r-?"),
        // It has an input too many, so that the state could be any of them.
        ("CausalConv1d", "xxxxxxxxx > o", "RRRRRRRRRM?"),
        ("RmsNorm", "xxx > oo", "rrrww"),
    ] {
        assert_eq!(defined(&operators, name, launch), expected, "{name}");
    }
}

#[test]
fn a_users_description_overrules_a_definition() {
    let operators = described(
        "aclnnMine = ['write', 'read indexed', 'maybe write']\n\
         aclnnQuiet = ['read', 'untouched']\n\
         MineOperation = ['read', 'write indexed']",
    );
    assert_eq!(defined(&operators, "Mine", "xx > o"), "wRm");
    assert_eq!(defined(&operators, "Mine", "xx > 0o"), "wR-m");
    assert_eq!(defined(&operators, "Quiet", "x > o"), "r-");
    assert_eq!(defined(&operators, "Quiet", "xx > o"), "rrw?");
    assert_eq!(spelled(Some(operators.by_sides("MineOperation", &definition("xx > 1")))), "rW-");
}

#[test]
fn only_the_indexed_tensors_of_atb_and_legacy_operators_are_indexed() {
    let operators = Operators::load(None).unwrap();
    for (name, launch, expected) in [
        ("ReshapeAndCacheOperation", "xxxxx > 23", "rr--rWW"),
        ("ReshapeAndCacheOperation", "xxx > 1", "r-rW"),
        ("PagedAttentionOperation_0", "xxxx- > o", "rRRrrw"),
        ("SelfAttentionOperation", "xxxx- > o", "rRRrrw"),
        ("SelfAttentionOperation", "xxxxxxxxx > o", "rRRRRrrrrw?"),
        ("BlockCopyOperation", "xxxxx > ", "WWrrr"),
        ("LinearOperation", "xxx > 2", "rrrw"),
        ("ScatterUpdate", "xxx > 0", "-rrW"),
        ("GatherV2", "xx- > o", "Rr-w"),
        ("Add", "xx > o", "rrw"),
    ] {
        assert_eq!(
            spelled(Some(operators.by_sides(name, &definition(launch)))),
            expected,
            "{name}"
        );
    }
}

#[test]
fn no_operator_that_has_results_is_left_without_a_write() {
    let table = OperatorTable::built_in();
    let reads_only = |name: &&str| {
        let parameters = table.signature(name).unwrap().unwrap().parameters;
        parameters.iter().all(|it| it.certain && !it.role.effect.writes())
    };
    let mut found: Vec<_> = table.names().filter(reads_only).collect();
    found.sort_unstable();
    // These send their tensors to other ranks, or have none.
    assert_eq!(found, ["aclnnAttentionToFFN", "aclnnFFNToAttention", "aclnnSleep"]);
}

#[test]
fn the_manuals_example_adds_and_replaces() {
    let manual = include_str!("../../../../../docs/reference/operators.md");
    let example = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, example).unwrap();
    let operators = Operators::load(Some(file.path())).unwrap();
    assert_eq!(spelled(operators.by_arguments("aclnnMyRope", &[Argument::Untyped; 3])), "rWw");
    assert_eq!(spelled(operators.by_arguments("aclnnMyAxpy", &[Argument::Untyped; 4])), "rrww");
    assert_eq!(spelled(operators.by_arguments("aclnnEmbedding", &[Argument::Untyped; 3])), "rrw");
    assert_eq!(defined(&operators, "MyRope", "x-x > 2o"), "r-W-w");
    let sizes: Vec<_> = operators.kernel("triton_add_7").unwrap().iter().map(|a| a.bytes).collect();
    assert_eq!(sizes, [None, None, Some(4096)]);
}
