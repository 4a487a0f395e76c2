//! The operators whose signatures are known, and what each computes. Any other does nothing.
//!
//! A signature has a letter for each parameter before the two results:
//!
//! | | const | not const |
//! |---|---|---|
//! | tensor: input, output, both | `t` `O` `R` | `o` `r`; `w` if CANN lists it as input only |
//! | tensor list: input, output, both | `l` `M` `K` | `m` |
//!
//! `s` is a scalar, an array or a scalar list; `i`, `n` and `b` are integers of 64, 32 and 8 bits;
//! `d` and `f` are a double and a float; `x` is a string. `_` is no parameter, but a null input
//! that the operator passes on to the one that it wraps.

use std::ffi::CString;

use abi::number::Number::{Int, Real};

use crate::elementwise::{self, clamp, compare, divide, erf, gelu, larger, power, smaller};
use crate::kernel::Kernel::{self, Each, Nothing, Whole};
use crate::operator::Description;
use crate::reductions::{self, ALL, ANY, ARG_MAX, ARG_MIN, MAX, MEAN, MIN, PRODUCT, SUM, reduce};
use crate::{attention, indexing, layers, random};

const WORKSPACE_BYTES: u64 = 4096;
const NEED_WORKSPACE: &str = "Matmul Mm BatchMatMul Addmm ReduceSum Cumsum Sort Topk TopkV2 \
    FlashAttentionScore";
const RESHAPE: &str = "Nonzero NonzeroV2 MaskedSelect";

/// The Foreach operators are generated, but for these.
const FOREACH_BY_HAND: &str = "AddList AddListV2 AddScalarV2 AddcdivScalar AddcdivScalarList \
    AddcdivScalarV2 AddcmulScalarV2 Copy DivList DivScalar DivScalarV2 LerpList LerpScalar \
    MaximumScalarV2 MinimumScalarV2 MulList MulScalarV2 PowScalarV2 Sqrt SubListV2 SubScalarV2";
const OTHERS_GENERATED: &str = "IsInf MoeGatingTopK MoeTokenUnpermute RmsNorm";

/// The in-place forms that have a phase 1 of their own. The rest call the plain form's.
const INPLACE_BY_THEMSELVES: &str = "BitwiseOrScalar BitwiseOrTensor BitwiseXorScalar \
    BitwiseXorTensor Ceil ClampMax ClampMaxTensor ClampMinTensor Cos Div DivMod Erf Exp Expm1 \
    Floor FloorDivide FloorDivides FmodScalar FmodTensor GeScalar GeTensor GtScalar LeScalar \
    LeTensor Lerp Lerps Log10 Log1p Log2 LogicalAnd LogicalNot LogicalOr Mul Muls NeScalar \
    NeTensor Relu RemainderTensorScalar RemainderTensorTensor Rsqrt Scatter ScatterValue Sigmoid \
    Sin Tan Tanh Triu Trunc";

/// The in-place forms that declare the tensor they write as const.
const INPLACE_AS_CONST: &str = "Add Addcdiv Addcmul Addmm Adds BitwiseAndScalar BitwiseAndTensor \
    ClampMax EqScalar EqTensor GtTensor Log2 LtScalar LtTensor PowTensorScalar PowTensorTensor \
    Reciprocal Round Tan Tril";

fn among(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

pub fn describe(name: &str) -> Option<Description> {
    let name = name.strip_prefix("aclnn")?;
    attention::describe(name).or_else(|| describe_plain(name))
}

fn describe_plain(name: &str) -> Option<Description> {
    let (mut forwards_to, mut base) = (None, name);
    let (signature, kernel) = match (listed(name), name.strip_prefix("Inplace")) {
        (Some((signature, kernel)), _) => (signature.to_owned(), kernel),
        (None, Some(plain)) => {
            let (signature, kernel) = listed(plain)?;
            base = plain;
            if !among(INPLACE_BY_THEMSELVES, plain) {
                forwards_to = CString::new(format!("aclnn{plain}")).ok();
            }
            let first = if among(INPLACE_AS_CONST, plain) { 'R' } else { 'r' };
            (format!("{first}{}", signature[1..].replace(['o', 'O'], "")), kernel)
        }
        (None, None) => foreach(name.strip_prefix("Foreach")?)?,
    };
    let generated = match name.strip_prefix("Foreach") {
        Some(family) => !among(FOREACH_BY_HAND, family),
        None => among(OTHERS_GENERATED, name),
    };
    let reshapes = among(RESHAPE, name);
    let workspace = if reshapes || among(NEED_WORKSPACE, base) { WORKSPACE_BYTES } else { 0 };
    Some(Description { signature, kernel, generated, workspace, reshapes, forwards_to })
}

fn listed(name: &str) -> Option<(&'static str, Kernel)> {
    let signature = if among("IsInf Log2 Relu", name) { "tO" } else { "to" };
    let unary = unary(name).map(|kernel| (signature, kernel));
    unary.or_else(|| binary(name)).or_else(|| other_elementwise(name)).or_else(|| structured(name))
}

macro_rules! real {
    ($function:expr) => {
        Each(|x| Real($function(x[0].real())))
    };
}

fn unary(name: &str) -> Option<Kernel> {
    Some(match name {
        "Neg" => Each(|x| x[0] * Int(-1)),
        "Abs" => Each(|x| if x[0] < Int(0) { x[0] * Int(-1) } else { x[0] }),
        "Sign" => Each(|x| Int(i64::from(x[0] > Int(0)) - i64::from(x[0] < Int(0)))),
        "Relu" => Each(|x| larger(x[0], Int(0))),
        "LogicalNot" => Each(|x| (!x[0].truth()).into()),
        "IsFinite" => Each(|x| x[0].real().is_finite().into()),
        "IsInf" => Each(|x| x[0].real().is_infinite().into()),
        "BitwiseNot" => Whole(|call| match call.tensor(0)?.dtype == abi::number::Dtype::BOOL {
            true => elementwise::apply(call, |x| (!x[0].truth()).into()),
            false => elementwise::apply(call, |x| Int(!x[0].int())),
        }),
        "Exp" => real!(f64::exp),
        "Expm1" => real!(f64::exp_m1),
        "Log" => real!(f64::ln),
        "Log2" => real!(f64::log2),
        "Log10" => real!(f64::log10),
        "Log1p" => real!(f64::ln_1p),
        "Sqrt" => real!(f64::sqrt),
        "Rsqrt" => real!(|x: f64| x.sqrt().recip()),
        "Reciprocal" => real!(f64::recip),
        "Sin" => real!(f64::sin),
        "Cos" => real!(f64::cos),
        "Tan" => real!(f64::tan),
        "Tanh" => real!(f64::tanh),
        "Erf" => real!(erf),
        "Floor" => real!(f64::floor),
        "Ceil" => real!(f64::ceil),
        "Round" => real!(f64::round_ties_even),
        "Trunc" => real!(f64::trunc),
        "Sigmoid" => real!(|x: f64| 1.0 / (1.0 + (-x).exp())),
        "Silu" => real!(|x: f64| x / (1.0 + (-x).exp())),
        "Gelu" => real!(|x| gelu(x, true)),
        _ => return None,
    })
}

/// The operators named `…Tensor` and `…Scalar`, for their second operand.
fn binary(name: &str) -> Option<(&'static str, Kernel)> {
    let by_tensor = name.strip_suffix("Tensor").map(|family| ("tto", family));
    let (signature, family) = by_tensor.or(name.strip_suffix("Scalar").map(|it| ("tso", it)))?;
    let kernel = match family {
        "Eq" => Whole(|call| compare(call, |x| (x[0] == x[1]).into())),
        "Ne" => Whole(|call| compare(call, |x| (x[0] != x[1]).into())),
        "Lt" => Whole(|call| compare(call, |x| (x[0] < x[1]).into())),
        "Le" => Whole(|call| compare(call, |x| (x[0] <= x[1]).into())),
        "Gt" => Whole(|call| compare(call, |x| (x[0] > x[1]).into())),
        "Ge" => Whole(|call| compare(call, |x| (x[0] >= x[1]).into())),
        "BitwiseAnd" => Each(|x| Int(x[0].int() & x[1].int())),
        "BitwiseOr" => Each(|x| Int(x[0].int() | x[1].int())),
        "BitwiseXor" => Each(|x| Int(x[0].int() ^ x[1].int())),
        "PowTensor" => Each(|x| power(x[0], x[1])),
        "Fmod" => Each(|x| x[0] - divide(x[0], x[1], 1) * x[1]),
        "RemainderTensor" => Each(|x| x[0] - divide(x[0], x[1], 2) * x[1]),
        _ => return None,
    };
    Some((if name == "PowTensorScalar" { "tsO" } else { signature }, kernel))
}

const ADD: Kernel = Each(|x| x[0] + x[1] * *x.get(2).unwrap_or(&Int(1)));
const SUBTRACT: Kernel = Each(|x| x[0] - x[1] * *x.get(2).unwrap_or(&Int(1)));
const SUBTRACT_FROM: Kernel = Each(|x| x[1] - x[0] * x[2]);
const MULTIPLY: Kernel = Each(|x| x[0] * x[1]);
const DIVIDE: Kernel = Each(|x| divide(x[0], x[1], x.get(2).map_or(0, |mode| mode.int())));
const FLOOR_DIVIDE: Kernel = Each(|x| divide(x[0], x[1], 2));
const LARGER: Kernel = Each(|x| larger(x[0], x[1]));
const SMALLER: Kernel = Each(|x| smaller(x[0], x[1]));
const LERP: Kernel = Each(|x| x[0] + (x[1] - x[0]) * x[2]);
const ADD_PRODUCT: Kernel = Each(|x| x[0] + x[1] * x[2] * x[3]);
const ADD_QUOTIENT: Kernel = Each(|x| x[0] + x[1] / x[2] * x[3]);
const MASKED_FILL: Kernel = Each(|x| if x[1].truth() { x[2] } else { x[0] });

fn other_elementwise(name: &str) -> Option<(&'static str, Kernel)> {
    Some(match name {
        "Add" => ("ttso", ADD),
        "Adds" => ("tsso", ADD),
        "Sub" => ("ttso", SUBTRACT),
        "Subs" => ("tsso", SUBTRACT),
        "Rsub" => ("ttso", SUBTRACT_FROM),
        "Rsubs" => ("tsso", SUBTRACT_FROM),
        "Mul" => ("tto", MULTIPLY),
        "Muls" => ("tso", MULTIPLY),
        "Div" => ("tto", DIVIDE),
        "Divs" => ("tso", DIVIDE),
        "DivMod" => ("ttno", DIVIDE),
        "DivMods" => ("tsno", DIVIDE),
        "FloorDivide" => ("tto", FLOOR_DIVIDE),
        "FloorDivides" => ("tso", FLOOR_DIVIDE),
        "PowScalarTensor" => ("stO", Each(|x| power(x[0], x[1]))),
        "Maximum" | "ClampMinTensor" => ("tto", LARGER),
        "Minimum" | "ClampMaxTensor" => ("tto", SMALLER),
        "ClampMin" => ("tso", LARGER),
        "ClampMax" => ("tso", SMALLER),
        "Clamp" => ("tsso", Each(|x| clamp(x[0], x[1], x[2]))),
        "Lerp" => ("ttto", LERP),
        "Lerps" => ("ttso", LERP),
        "Addcmul" => ("tttso", ADD_PRODUCT),
        "Addcdiv" => ("tttsO", ADD_QUOTIENT),
        "LogicalAnd" => ("tto", Each(|x| (x[0].truth() && x[1].truth()).into())),
        "LogicalOr" => ("tto", Each(|x| (x[0].truth() || x[1].truth()).into())),
        "SWhere" => ("ttto", Each(|x| if x[0].truth() { x[1] } else { x[2] })),
        "GeluV2" => ("tio", Each(|x| Real(gelu(x[0].real(), x[1].truth())))),
        "Cast" => ("tno", Whole(elementwise::cast)),
        "Arange" => ("ssso", Whole(elementwise::arange)),
        "InplaceCopy" => ("wt", Whole(elementwise::copy)),
        "InplaceFillScalar" => ("ws", Each(|x| x[1])),
        "InplaceFillTensor" => ("wt", Each(|x| x[1])),
        "InplaceZero" => ("r", Each(|_| Int(0))),
        "InplaceOne" => ("R", Each(|_| Int(1))),
        "InplaceMaskedFillScalar" => ("rts", MASKED_FILL),
        "InplaceMaskedFillTensor" => ("rtt", MASKED_FILL),
        "InplaceNormal" => ("Rffii", Whole(random::normal)),
        "InplaceBernoulliTensor" => ("Rtii", Nothing),
        "InplaceUniform" => ("Rddii", Whole(|call| random::uniform(call, false))),
        "InplaceRandom" => ("Riiii", Whole(|call| random::uniform(call, true))),
        // Every element is kept, as if the probability were 0.
        "DropoutDoMask" => ("ttdo", Whole(elementwise::cast)),
        "DropoutGenMaskV2" => ("sdiino", Each(|_| Int(255))),
        _ => return None,
    })
}

fn structured(name: &str) -> Option<(&'static str, Kernel)> {
    Some(match name {
        "ReduceSum" => ("tsbno", Whole(|call| reduce(call, &[SUM]))),
        "Mean" => ("tsbno", Whole(|call| reduce(call, &[MEAN]))),
        "MeanV2" => ("tsbbo", Whole(|call| reduce(call, &[MEAN]))),
        "ProdDim" => ("tibno", Whole(|call| reduce(call, &[PRODUCT]))),
        "Max" => ("to", Whole(|call| reduce(call, &[MAX]))),
        "Min" => ("to", Whole(|call| reduce(call, &[MIN]))),
        "Amax" => ("tsbo", Whole(|call| reduce(call, &[MAX]))),
        "Amin" => ("tsbo", Whole(|call| reduce(call, &[MIN]))),
        "MaxDim" => ("tiboo", Whole(|call| reduce(call, &[MAX, ARG_MAX]))),
        "MinDim" => ("tiboo", Whole(|call| reduce(call, &[MIN, ARG_MIN]))),
        "ArgMax" => ("tibo", Whole(|call| reduce(call, &[ARG_MAX]))),
        "ArgMin" => ("tibo", Whole(|call| reduce(call, &[ARG_MIN]))),
        "Any" => ("tsbo", Whole(|call| reduce(call, &[ANY]))),
        "All" => ("tsbo", Whole(|call| reduce(call, &[ALL]))),
        "Norm" => ("tssbo", Whole(reductions::norm)),
        "LinalgVectorNorm" => ("tssbno", Whole(reductions::norm)),
        "Equal" => ("tto", Whole(reductions::equal)),
        "Cumsum" => ("tino", Whole(reductions::cumsum)),
        "Softmax" => ("tio", Whole(|call| reductions::softmax(call, false))),
        "LogSoftmax" => ("tio", Whole(|call| reductions::softmax(call, true))),
        "Sort" => ("tbiboo", Whole(reductions::sort)),
        "Topk" => ("tiibboo", Whole(reductions::top_k)),
        "TopkV2" => ("tiibbboo", Whole(reductions::top_k)),
        "Multinomial" => ("tibiio", Whole(random::multinomial)),
        "Matmul" | "Mm" | "Mv" | "BatchMatMul" => ("ttob", Whole(layers::matmul)),
        "Dot" => ("tto", Whole(layers::matmul)),
        "Addmm" | "Baddbmm" => ("tttssob", Whole(layers::addmm)),
        "Convolution" => ("tttsssbsiob", Nothing),
        "LayerNorm" => ("tsttdooo", Whole(layers::layer_norm)),
        "RmsNorm" => ("ttdOO", Whole(layers::rms_norm)),
        "FlashAttentionScore" => ("tttttttsddiiixiiOOOO", Nothing),
        "ApplyAdamWV2" => ("wwwwttfffffbb", Nothing),
        "MoeGatingTopK" => ("ttiiiiiibddOOO", Nothing),
        "MoeTokenUnpermute" => ("tttbsO", Nothing),
        "Cat" => ("lio", Whole(|call| indexing::join(call, false))),
        "Stack" => ("lio", Whole(|call| indexing::join(call, true))),
        "Embedding" => ("ttO", Whole(indexing::embedding)),
        "IndexSelect" => ("tito", Whole(indexing::index_select)),
        "Index" => ("tlo", Whole(indexing::index)),
        "IndexPutImpl" => ("rltbb", Whole(indexing::index_put)),
        "Gather" => ("tito", Whole(indexing::gather)),
        "Scatter" => ("tittio", Whole(indexing::scatter)),
        "ScatterValue" => ("titsio", Whole(indexing::scatter)),
        "ScatterAdd" => ("titto", Whole(|call| indexing::scatter_by(call, indexing::ADD))),
        "IndexAdd" => ("tittso", Whole(indexing::index_update)),
        "IndexAddV2" => ("tittsio", Whole(indexing::index_update)),
        "IndexCopy" => ("titto", Whole(indexing::index_update)),
        "Randperm" => ("iiio", Whole(random::permutation)),
        "Tril" => ("tio", Whole(|call| indexing::triangle(call, true))),
        "Triu" => ("tio", Whole(|call| indexing::triangle(call, false))),
        "Repeat" => ("tso", Whole(indexing::repeat)),
        "ConstantPadNd" => ("tsso", Whole(indexing::pad)),
        "Flip" => ("tso", Whole(indexing::flip)),
        "Nonzero" => ("to", Whole(|call| indexing::nonzero(call, false))),
        "NonzeroV2" => ("to", Whole(|call| indexing::nonzero(call, true))),
        "MaskedSelect" => ("tto", Whole(indexing::masked_select)),
        _ => return None,
    })
}

/// A Foreach operator, from its name: a family, then the form of its last operand.
fn foreach(name: &str) -> Option<(String, Kernel)> {
    let forms = ["ScalarList", "ScalarV2", "Scalar", "ListV2", "List", ""];
    let (family, form) = forms.iter().find_map(|&form| Some((name.strip_suffix(form)?, form)))?;
    let (lists, kernel) = match family {
        "ZeroInplace" => return Some(("K".into(), Each(|_| Int(0)))),
        "Copy" => ("l", Each(|x| x[0])),
        "Add" => ("l", ADD),
        "Sub" => ("l", SUBTRACT),
        "Mul" => ("l", MULTIPLY),
        "Div" => ("l", DIVIDE),
        "Pow" => ("l", Each(|x| power(x[0], x[1]))),
        "Maximum" => ("l", LARGER),
        "Minimum" => ("l", SMALLER),
        "Lerp" => ("ll", LERP),
        "Addcmul" => ("lll", ADD_PRODUCT),
        "Addcdiv" => ("lll", ADD_QUOTIENT),
        _ => ("l", unary(family)?),
    };
    let operand = match (family, form) {
        (_, "") => "",
        ("Add" | "Sub", "List") => "lt",
        (_, "ListV2") => "ls",
        (_, "List") => "l",
        ("Addcmul" | "Addcdiv", "ScalarList") => "t",
        ("Lerp", _) | (_, "ScalarV2" | "ScalarList") => "s",
        _ => "t",
    };
    let out = if among(FOREACH_BY_HAND, name) { "m" } else { "M" };
    Some(([lists, operand, out].concat(), kernel))
}
