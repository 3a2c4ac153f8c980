// Functions of f32 that WGSL lacks, or whose built-in is undefined or coarse for some inputs.

// By the bits, since a compiler may assume that floats are finite.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }
fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u; }
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }

fn nan_if(condition: bool, value: f32) -> f32 { return select(value, from_bits(0x7fc00000u), condition); }

fn with_sign_of(size: f32, x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(size) | (bitcast<u32>(x) & 0x80000000u));
}

// One Newton step, so that an exact quotient comes out exactly and can be rounded or floored.
fn divide(a: f32, b: f32) -> f32 {
    let rough = a / b;
    let refined = rough + fma(-rough, b, a) / b;
    return select(rough, refined, is_finite(refined) && rough != 0.0);
}

fn remainder(a: f32, b: f32) -> f32 {
    let rest = fma(-trunc(divide(abs(a), abs(b))), abs(b), abs(a));
    let inside = select(rest, rest + abs(b), rest < 0.0);
    return select(with_sign_of(abs(inside), a), a, abs(a) < abs(b));
}

fn power(x: f32, y: f32) -> f32 {
    let is_whole = y == floor(y);
    let is_odd = is_whole && fract(y * 0.5) != 0.0;
    var size = exp2(y * log2(abs(x)));
    // Whole powers of whole numbers are often cast to integers, so they must not fall short.
    if is_whole && abs(y) <= 32.0 {
        size = 1.0;
        var square = abs(x);
        for (var bits = u32(abs(y)); bits != 0u; bits >>= 1u) {
            size *= select(1.0, square, (bits & 1u) != 0u);
            square *= square;
        }
        size = select(size, 1.0 / size, y < 0.0);
    }
    // WGSL does not define the logarithm of zero.
    size = select(size, from_bits(0x7f800000u), x == 0.0 && y < 0.0);
    size = select(size, 0.0, x == 0.0 && y > 0.0);
    size = select(size, 1.0, abs(x) == 1.0);
    let value = select(size, with_sign_of(size, x), is_odd);
    let keeps_nan = (is_nan(x) || is_nan(y)) && bitcast<u32>(x) != 0x3f800000u && (bitcast<u32>(y) << 1u) != 0u;
    return nan_if(keeps_nan || (x < 0.0 && !is_whole && is_finite(x)), value);
}

fn sigmoid(x: f32) -> f32 { return 1.0 / (1.0 + exp(select(-x, 87.0, x < -87.0))); }

fn tanh_of(x: f32) -> f32 {
    let decay = exp(-2.0 * abs(x));
    let square = x * x;
    let series = x + x * square * (square * (2.0 / 15.0) - 1.0 / 3.0);
    return select(with_sign_of((1.0 - decay) / (1.0 + decay), x), series, abs(x) < 0.1);
}

fn sinh_of(x: f32) -> f32 { return select(sinh(x), x + x * x * x / 6.0, abs(x) < 0.05); }

fn asinh_of(x: f32) -> f32 {
    let size = abs(x);
    let far = select(log(size + sqrt(size * size + 1.0)), log(size) + log(2.0), size > 1e4);
    return select(with_sign_of(far, x), x - x * x * x / 6.0, size < 0.05);
}

fn acosh_of(x: f32) -> f32 {
    return select(log(x + sqrt((x - 1.0) * (x + 1.0))), log(x) + log(2.0), x > 1e4);
}

fn atanh_of(x: f32) -> f32 {
    return select(0.5 * log((1.0 + x) / (1.0 - x)), x + x * x * x / 3.0, abs(x) < 0.05);
}

// On some drivers the arctangent and the sign of NaN are 0.
fn asin_of(x: f32) -> f32 {
    return nan_if(abs(x) > 1.0 || is_nan(x), atan2(x, sqrt((1.0 - x) * (1.0 + x))));
}
fn acos_of(x: f32) -> f32 {
    return nan_if(abs(x) > 1.0 || is_nan(x), atan2(sqrt((1.0 - x) * (1.0 + x)), x));
}
fn atan_of(x: f32) -> f32 { return nan_if(is_nan(x), atan(x)); }
fn sign_of(x: f32) -> f32 { return nan_if(is_nan(x), sign(x)); }

// The built-in sine is only accurate within one turn. The turn is subtracted in two parts.
fn within_turn(x: f32) -> f32 {
    let turns = round(x * 0.15915494);
    return fma(turns, -0.0019353072, fma(turns, -6.28125, x));
}

// Abramowitz and Stegun 7.1.26, with the series near zero.
fn erf(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.3275911 * abs(x));
    let tail = t * (0.2548296 + t * (-0.28449674 + t * (1.4214137 + t * (-1.453152 + t * 1.0614054))));
    let square = x * x;
    let series = 1.1283792 * x * (1.0 + square * (square * 0.1 - 1.0 / 3.0));
    return select(with_sign_of(abs(1.0 - tail * exp(-square)), x), series, abs(x) < 0.1);
}

// Drops the lowest `dropped` bits of the mantissa, halves to even.
fn round_mantissa(x: f32, dropped: u32) -> f32 {
    let bits = bitcast<u32>(x);
    let nudged = bits + (1u << (dropped - 1u)) - 1u + ((bits >> dropped) & 1u);
    return select(bitcast<f32>((nudged >> dropped) << dropped), x, is_nan(x));
}

fn round_to_f16(x: f32) -> f32 {
    let subnormal = round(x * 16777216.0) * (1.0 / 16777216.0);
    let near = select(round_mantissa(x, 13u), subnormal, abs(x) < 1.0 / 16384.0);
    return select(near, with_sign_of(from_bits(0x7f800000u), x), abs(x) >= 65520.0);
}

fn float_to_i32(x: f32) -> i32 {
    return select(select(i32(x), 2147483647, x >= 2147483648.0), 0, is_nan(x));
}

fn float_to_u32(x: f32) -> u32 {
    return select(select(u32(x), 0xffffffffu, x >= 4294967296.0), 0u, is_nan(x));
}

// A number that orders as the float does, with NaN largest.
fn sort_key(x: f32) -> u32 {
    let bits = select(bitcast<u32>(x), 0u, x == 0.0);
    return select(select(bits | 0x80000000u, ~bits, bits >= 0x80000000u), 0xffffffffu, is_nan(x));
}
