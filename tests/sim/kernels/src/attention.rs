//! The attention operators of inference, which compute nothing here.
//!
//! Each has several versions, and all of them wrap one inner operator. So libnnopbase hears only of
//! the inner one, with a null for every input that the version lacks.

use crate::kernel::Kernel;
use crate::operator::Description;

pub fn describe(name: &str) -> Option<Description> {
    let fused = c"FusedInferAttentionScore";
    let (signature, inner) = match name {
        "FusedInferAttentionScoreV2" => ("tllttsstttttttttttttttts_____idiixiiiiibiiOO", fused),
        "FusedInferAttentionScoreV3" => ("tllttssttttttttttttttttsttt__idiixiiiiibiiOO", fused),
        "FusedInferAttentionScoreV4" => ("tllttssttttttttttttttttstttttidiixiiiiibiiiOO", fused),
        "IncreFlashAttentionV4" => ("tllttstttttttttidxiiiO", c"IncreFlashAttention"),
        "PromptFlashAttentionV3" => {
            let written = Description::hand_written("tttttsstttttidiixiiiO", Kernel::Nothing);
            let forwards_to = Some(c"InnerPromptFlashAttention".to_owned());
            return Some(Description { forwards_to, ..written });
        }
        _ => return None,
    };
    let generated = Description::generated(signature, Kernel::Nothing);
    Some(Description { forwards_to: Some(inner.to_owned()), ..generated })
}
