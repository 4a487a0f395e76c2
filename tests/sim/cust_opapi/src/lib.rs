//! libcust_opapi: two made-up custom operators. As in a real package of them, they are generated,
//! and every tensor in their signatures is const.

use kernels::call::Kernel;
use kernels::operator::Description;

fn describe(name: &str) -> Option<Description> {
    let (signature, kernel) = match name {
        // (x, y, out): out = x + y
        "aclnnAddCustom" => ("ttO", Kernel::Each(|x| x[0] + x[1])),
        // (sources, factor, outs): outs[i] = sources[i] * factor
        "aclnnScaleListCustom" => ("ldM", Kernel::Each(|x| x[0] * x[1])),
        _ => return None,
    };
    let signature = signature.to_owned();
    Some(Description {
        signature,
        kernel,
        generated: true,
        workspace: 0,
        reshapes: false,
        forwards_to: None,
    })
}

kernels::operators!(describe; aclnnAddCustom aclnnScaleListCustom);
