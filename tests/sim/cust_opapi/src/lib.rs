//! libcust_opapi: a package of custom operators. Two are made up. The rest stand for those of
//! vLLM-Ascend and of sgl-kernel-npu, with their signatures, and compute nothing.
//!
//! As in a real package, most are generated, and every tensor in their signatures is const.

use kernels::kernel::Kernel::{Each, Nothing};
use kernels::operator::Description;

fn describe(name: &str) -> Option<Description> {
    let (signature, kernel) = match name {
        // (x, y, out): out = x + y
        "aclnnAddCustom" => ("ttO", Each(|x| x[0] + x[1])),
        // (sources, factor, outs): outs[i] = sources[i] * factor
        "aclnnScaleListCustom" => ("ldM", Each(|x| x[0] * x[1])),
        "aclnnAddRmsNormBias" => ("ttttdOOO", Nothing),
        // It changes its fourth tensor, which its definition lists as an input only.
        "aclnnCausalConv1d" => ("ttttttttiiiO", Nothing),
        "aclnnLoadIndexKvCache" => ("ttiOO", Nothing),
        "aclnnMoeInitRoutingCustom" => {
            return Some(Description::hand_written("ttttiiiiibisiOOOO", Nothing));
        }
        "aclnnDispatchLayout" => ("tiiiiinnOOOOO", Nothing),
        "aclnnMoeLowLatencyCombineV2" => ("tttttttttttt_____xiiixiiiiiiiiixOO", Nothing),
        _ => return None,
    };
    Some(Description::generated(signature, kernel))
}

kernels::operators! { describe;
    aclnnAddCustom aclnnScaleListCustom
    aclnnAddRmsNormBias aclnnCausalConv1d aclnnLoadIndexKvCache aclnnMoeInitRoutingCustom
    aclnnDispatchLayout aclnnMoeLowLatencyCombineV2
}
