//! WGSL for element-wise primitives. Each is written for one element; GPUs run lanes one by one
//! anyway, so a quad is four copies of that.

use super::{Library, Shader};
use crate::{
    DType,
    gpu::words::device_dtype,
    graph::{Binary, Op, Unary},
};

/// A named WGSL value.
#[derive(Clone, Debug)]
pub enum Term {
    /// One element, the same in every lane.
    Scalar(String),
    Quad(String),
}

impl Term {
    pub fn named(name: impl Into<String>, is_quad: bool) -> Self {
        if is_quad { Self::Quad(name.into()) } else { Self::Scalar(name.into()) }
    }

    pub fn lane(&self, lane: usize) -> String {
        match self {
            Self::Scalar(name) => name.clone(),
            Self::Quad(name) => format!("{name}[{lane}]"),
        }
    }

    /// The term as a quad or, if it is a scalar and none is wanted, as it is.
    pub fn expression(&self, dtype: DType, as_quad: bool) -> String {
        match self {
            Self::Scalar(name) if as_quad => quad(dtype, |_| name.clone()),
            Self::Scalar(name) | Self::Quad(name) => name.clone(),
        }
    }
}

/// The WGSL type of one element or of a quad. Booleans are 0 or 1 in a `u32`.
pub fn wgsl_type(dtype: DType, is_quad: bool) -> String {
    match (device_dtype(dtype), is_quad) {
        (DType::I64 | DType::U64, false) => "vec2<u32>".into(),
        (DType::I64 | DType::U64, true) => "array<vec2<u32>, 4>".into(),
        (word, false) => word.to_string(),
        (word, true) => format!("vec4<{word}>"),
    }
}

pub fn quad(dtype: DType, lane: impl FnMut(usize) -> String) -> String {
    format!("{}({})", wgsl_type(dtype, true), (0..4).map(lane).collect::<Vec<_>>().join(", "))
}

fn is_wide(dtype: DType) -> bool {
    matches!(dtype, DType::I64 | DType::U64)
}

impl Shader<'_, '_> {
    /// `op` of `operands`, the first of type `from`, giving type `to`.
    pub fn elementwise(&mut self, op: &Op, from: DType, to: DType, operands: &[String]) -> String {
        match (op, operands) {
            (Op::Unary(op), [x]) if from.is_float() => self.float_unary(*op, x),
            (Op::Unary(op), [x]) => self.integer_unary(*op, from, x),
            (Op::Binary(op), [a, b]) => self.binary(*op, from, a, b),
            (Op::Select, [condition, a, b]) => format!("select({b}, {a}, {condition} != 0u)"),
            (Op::Cast, [x]) => self.cast(from, to, x),
            _ => unreachable!("{op:?} is not element-wise"),
        }
    }

    pub fn binary(&mut self, op: Binary, dtype: DType, a: &str, b: &str) -> String {
        if is_wide(dtype) {
            return self.wide_binary(op, dtype, a, b);
        }
        let infix = |symbol: &str| wrap(dtype, &format!("({a} {symbol} {b})"));
        let zero = format!("{}()", wgsl_type(dtype, false));
        match op {
            Binary::Add => infix("+"),
            Binary::Sub => infix("-"),
            Binary::Mul => infix("*"),
            Binary::And => infix("&"),
            Binary::Or => infix("|"),
            Binary::Xor => infix("^"),
            Binary::Min => format!("min({a}, {b})"),
            Binary::Max => format!("max({a}, {b})"),
            Binary::Equal => format!("u32({a} == {b})"),
            Binary::Less => format!("u32({a} < {b})"),
            Binary::LessOrEqual => format!("u32({a} <= {b})"),
            Binary::ShiftLeft => format!("select({}, 0u, {b} >= 32u)", infix("<<")),
            Binary::ShiftRight => format!("select({}, 0u, {b} >= 32u)", infix(">>")),
            Binary::Div if dtype.is_float() => self.call(Library::Float, "divide", &[a, b]),
            Binary::Rem if dtype.is_float() => self.call(Library::Float, "remainder", &[a, b]),
            Binary::Pow if dtype.is_float() => self.call(Library::Float, "power", &[a, b]),
            Binary::Div => format!("select({}, {zero}, {b} == {zero})", infix("/")),
            // Vulkan leaves `%` of negative numbers undefined.
            Binary::Rem => format!("select({a} - {a} / {b} * {b}, {zero}, {b} == {zero})"),
            Binary::Pow => {
                let [a, b] = [a, b].map(|x| self.cast(dtype, DType::I64, x));
                let power = self.wide_binary(op, DType::I64, &a, &b);
                self.cast(DType::I64, dtype, &power)
            }
        }
    }

    fn wide_binary(&mut self, op: Binary, dtype: DType, a: &str, b: &str) -> String {
        self.require_integers();
        let signed = dtype.is_signed_integer();
        let less = |a: &str, b: &str| format!("wide_less({a}, {b}, {signed})");
        match op {
            Binary::Add => format!("wide_add({a}, {b})"),
            Binary::Sub => format!("wide_sub({a}, {b})"),
            Binary::Mul => format!("wide_mul({a}, {b})"),
            Binary::Div => format!("wide_div({a}, {b}, {signed})"),
            Binary::Rem => format!("wide_rem({a}, {b}, {signed})"),
            Binary::Pow => format!("wide_pow({a}, {b}, {signed})"),
            Binary::Min => format!("select({b}, {a}, {})", less(a, b)),
            Binary::Max => format!("select({a}, {b}, {})", less(a, b)),
            Binary::And => format!("({a} & {b})"),
            Binary::Or => format!("({a} | {b})"),
            Binary::Xor => format!("({a} ^ {b})"),
            Binary::ShiftLeft => format!("wide_shift_left({a}, {b})"),
            Binary::ShiftRight => format!("wide_shift_right({a}, {b})"),
            Binary::Equal => format!("u32(all({a} == {b}))"),
            Binary::Less => format!("u32({})", less(a, b)),
            Binary::LessOrEqual => format!("u32(!{})", less(b, a)),
        }
    }

    fn float_unary(&mut self, op: Unary, x: &str) -> String {
        let name = format!("{op:?}").to_lowercase();
        match op {
            Unary::Neg => format!("(-{x})"),
            Unary::Sin | Unary::Cos | Unary::Tan => {
                format!("{name}({})", self.call(Library::Float, "within_turn", &[x]))
            }
            Unary::Erf | Unary::Sigmoid => self.call(Library::Float, &name, &[x]),
            Unary::IsNan => format!("u32({})", self.call(Library::Float, "is_nan", &[x])),
            Unary::Asin
            | Unary::Acos
            | Unary::Atan
            | Unary::Sign
            | Unary::Sinh
            | Unary::Tanh
            | Unary::Asinh
            | Unary::Acosh
            | Unary::Atanh => self.call(Library::Float, &format!("{name}_of"), &[x]),
            _ => format!("{name}({x})"),
        }
    }

    fn integer_unary(&mut self, op: Unary, dtype: DType, x: &str) -> String {
        let zero = format!("{}()", wgsl_type(dtype, false));
        match op {
            Unary::Not if dtype == DType::Bool => format!("({x} ^ 1u)"),
            Unary::Not => wrap(dtype, &format!("(~{x})")),
            Unary::Neg => self.binary(Binary::Sub, dtype, &zero, x),
            Unary::Abs if !dtype.is_signed_integer() => x.to_owned(),
            Unary::Abs => {
                let negated = self.integer_unary(Unary::Neg, dtype, x);
                self.binary(Binary::Max, dtype, x, &negated)
            }
            Unary::Sign => {
                let above = self.binary(Binary::Less, dtype, &zero, x);
                let below = self.binary(Binary::Less, dtype, x, &zero);
                self.cast(DType::I32, dtype, &format!("(i32({above}) - i32({below}))"))
            }
            _ => unreachable!("the builder refuses {op:?} of {dtype}"),
        }
    }

    pub fn cast(&mut self, from: DType, to: DType, x: &str) -> String {
        let (source, result) = (wgsl_type(from, false), wgsl_type(to, false));
        if is_wide(from) || is_wide(to) {
            self.require_integers();
        }
        match to {
            _ if from == to => x.to_owned(),
            DType::Bool if is_wide(from) => format!("u32(any({x} != {source}()))"),
            DType::Bool => format!("u32(!({x} == {source}()))"),
            DType::F16 | DType::BF16 => {
                let x = self.cast(from, DType::F32, x);
                match to {
                    DType::F16 => self.call(Library::Float, "round_to_f16", &[&x]),
                    _ => self.call(Library::Float, "round_mantissa", &[&x, "16u"]),
                }
            }
            DType::F32 if is_wide(from) => format!("wide_to_float({x}, {})", from == DType::I64),
            DType::F32 => format!("f32({x})"),
            DType::I64 | DType::U64 => match device_dtype(from) {
                DType::F32 => format!("wide_from_float({x}, {})", to == DType::I64),
                DType::I32 => format!("wide_from_i32({x})"),
                DType::U32 => format!("Wide({x}, 0u)"),
                _ => x.to_owned(),
            },
            _ if from.is_float() => {
                let whole = self.call(Library::Float, &format!("float_to_{result}"), &[x]);
                let bits = 8 * to.size();
                match (bits, to.is_signed_integer()) {
                    (32, _) => whole,
                    (_, true) => format!("clamp({whole}, -{0}, {0} - 1)", 1 << (bits - 1)),
                    (_, false) => format!("min({whole}, {}u)", (1 << bits) - 1),
                }
            }
            _ if is_wide(from) => wrap(to, &format!("{result}({x}.x)")),
            _ => wrap(to, &format!("{result}({x})")),
        }
    }

    /// The position in `0..extent` that a gather's or scatter's index names.
    pub fn position(&mut self, index: &str, dtype: DType, extent: usize) -> String {
        let size = self.size(extent);
        match device_dtype(dtype) {
            DType::U32 => format!("min({index}, {size} - 1u)"),
            DType::I32 => {
                let wrapped = format!("select({index}, {index} + i32({size}), {index} < 0)");
                format!("u32(clamp({wrapped}, 0, i32({size}) - 1))")
            }
            wide => {
                self.require_integers();
                format!("wide_to_index({index}, {}, {size})", wide == DType::I64)
            }
        }
    }

    /// A `bool` expression: whether `a` sorts before `b`, with NaN the largest.
    pub fn sorts_before(&mut self, dtype: DType, a: &str, b: &str) -> String {
        if dtype.is_float() {
            let [a, b] = [a, b].map(|x| self.call(Library::Float, "sort_key", &[x]));
            return format!("({a} < {b})");
        }
        format!("({} != 0u)", self.binary(Binary::Less, dtype, a, b))
    }

    fn require_integers(&mut self) {
        self.require(Library::Float);
        self.require(Library::Integer);
    }

    fn call(&mut self, library: Library, function: &str, arguments: &[&str]) -> String {
        self.require(library);
        format!("{function}({})", arguments.join(", "))
    }
}

/// Brings a 32-bit result back into the range of a narrower integer type.
fn wrap(dtype: DType, x: &str) -> String {
    match 8 * dtype.size() {
        bits @ ..32 if dtype.is_integer() => format!("extractBits({x}, 0u, {bits}u)"),
        _ => x.to_owned(),
    }
}
