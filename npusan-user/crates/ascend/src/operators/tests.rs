//! What the built-in table says of the launches that common models make.

use super::*;

/// One letter for each role, a capital if it is indexed, and `?` after an incomplete answer.
fn spelled(roles: Option<Roles>) -> String {
    let roles = roles.expect("the operator is known");
    let letters = roles.roles.iter().map(|role| {
        let letter = match role.effect {
            Effect::Read => 'r',
            Effect::Write => 'w',
            Effect::Untouched => '-',
        };
        if role.indexed { letter.to_ascii_uppercase() } else { letter }
    });
    letters.chain((!roles.complete).then_some('?')).collect()
}

fn check_arguments(cases: &[(&str, &str)]) {
    let operators = Operators::load(None).unwrap();
    for &(name, expected) in cases {
        let present: Vec<_> = expected.trim_end_matches('?').chars().map(|c| c != '-').collect();
        let found = operators.by_arguments(&format!("aclnn{name}"), &present);
        assert_eq!(spelled(found), expected, "{name}");
    }
}

#[test]
fn every_line_parses_and_every_override_finds_its_parameter() {
    let table = Table::built_in();
    let parsed = table.names().map(|name| (name, table.signature(name).unwrap()));
    let errors: Vec<_> =
        parsed.filter_map(|(name, s)| Some(format!("{name}: {}", s.err()?))).collect();
    assert!(errors.is_empty(), "{errors:#?}");
    assert!(table.names().count() > 1000);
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
    assert_eq!(Operators::load(None).unwrap().by_arguments("aclnnNoSuchThing", &[true]), None);
}

#[test]
fn a_tensor_passed_for_its_shape_is_untouched() {
    let roles = Operators::load(None).unwrap().by_arguments("aclnnAvgPool2dBackward", &[true; 3]);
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
        ("aclnnNonzero", "rW"),
        ("aclnnMaskedSelect", "RrW"),
        ("aclnnUnique2", "rWwW"),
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
        let count = expected.trim_end_matches('?').len();
        assert_eq!(spelled(operators.by_parameters(name, count)), expected, "{name}");
    }
}

#[test]
fn indexed_operators_are_known_by_any_of_their_names() {
    let operators = Operators::load(None).unwrap();
    let indexed = "aclnnScatterPaKvCache ScatterPaKvCache aclnnInnerFusedInferAttentionScore \
                   ScatterUpdate Scatter GatherV2 ReshapeAndCacheOperation PagedAttentionOperation_0";
    for name in indexed.split(' ') {
        assert!(operators.indexed(name), "{name}");
    }
    for name in ["aclnnRmsNorm", "aclnnInplaceAdd", "Add", "LinearOperation", ""] {
        assert!(!operators.indexed(name), "{name}");
    }
}

#[test]
fn the_manuals_example_adds_and_replaces() {
    let manual = include_str!("../../../../../docs/operators.md");
    let example = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, example).unwrap();
    let operators = Operators::load(Some(file.path())).unwrap();
    assert_eq!(spelled(operators.by_arguments("aclnnMyRope", &[true; 3])), "rWw");
    assert_eq!(spelled(operators.by_arguments("aclnnMyAxpy", &[true; 4])), "rrww");
    assert_eq!(spelled(operators.by_arguments("aclnnEmbedding", &[true; 3])), "rrw");
    assert!(operators.indexed("MyRope") && !operators.indexed("aclnnEmbedding"));
    let sizes: Vec<_> = operators.kernel("triton_add_7").unwrap().iter().map(|a| a.bytes).collect();
    assert_eq!(sizes, [None, None, Some(4096)]);
}
