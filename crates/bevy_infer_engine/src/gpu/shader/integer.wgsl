// 64-bit integers, as a low and a high word. Needs the float library.
alias Wide = vec2<u32>;

fn wide_from_i32(x: i32) -> Wide { return Wide(bitcast<u32>(x), bitcast<u32>(x >> 31u)); }
fn wide_is_negative(a: Wide) -> bool { return a.y >= 0x80000000u; }
fn wide_add(a: Wide, b: Wide) -> Wide { return a + b + Wide(0u, u32(a.x + b.x < a.x)); }
fn wide_neg(a: Wide) -> Wide { return wide_add(~a, Wide(1u, 0u)); }
fn wide_sub(a: Wide, b: Wide) -> Wide { return wide_add(a, wide_neg(b)); }
fn wide_abs(a: Wide, has_sign: bool) -> Wide { return select(a, wide_neg(a), has_sign && wide_is_negative(a)); }

fn wide_less(a: Wide, b: Wide, has_sign: bool) -> bool {
    let bias = select(0u, 0x80000000u, has_sign);
    return (a.y ^ bias) < (b.y ^ bias) || (a.y == b.y && a.x < b.x);
}

fn wide_mul(a: Wide, b: Wide) -> Wide {
    let x = vec2(a.x & 0xffffu, a.x >> 16u);
    let y = vec2(b.x & 0xffffu, b.x >> 16u);
    let middle = x.y * y.x + ((x.x * y.x) >> 16u);
    let carry = (middle >> 16u) + ((x.x * y.y + (middle & 0xffffu)) >> 16u);
    return Wide(a.x * b.x, x.y * y.y + carry + a.x * b.y + a.y * b.x);
}

fn wide_shift_left(a: Wide, by: Wide) -> Wide {
    let n = by.x & 31u;
    let near = Wide(a.x << n, (a.y << n) | ((a.x >> 1u) >> (31u - n)));
    return select(select(near, Wide(0u, near.x), by.x >= 32u), Wide(), by.x >= 64u || by.y != 0u);
}

fn wide_shift_right(a: Wide, by: Wide) -> Wide {
    return reverseBits(wide_shift_left(reverseBits(a.yx), by).yx);
}

fn wide_div(a: Wide, b: Wide, has_sign: bool) -> Wide {
    var rest = wide_abs(a, has_sign);
    let divisor = wide_abs(b, has_sign);
    var quotient = Wide();
    if (divisor.x | divisor.y) == 0u {
        return quotient;
    }
    if (rest.y | divisor.y) == 0u {
        quotient.x = rest.x / divisor.x;
    } else {
        for (var bit = 63; bit >= 0; bit--) {
            let by = Wide(u32(bit), 0u);
            if !wide_less(wide_shift_right(rest, by), divisor, false) {
                rest = wide_sub(rest, wide_shift_left(divisor, by));
                quotient |= wide_shift_left(Wide(1u, 0u), by);
            }
        }
    }
    return select(quotient, wide_neg(quotient), has_sign && wide_is_negative(a ^ b));
}

fn wide_rem(a: Wide, b: Wide, has_sign: bool) -> Wide {
    return select(wide_sub(a, wide_mul(wide_div(a, b, has_sign), b)), Wide(), (b.x | b.y) == 0u);
}

fn wide_pow(a: Wide, b: Wide, has_sign: bool) -> Wide {
    var result = Wide(1u, 0u);
    var square = a;
    for (var bits = b; (bits.x | bits.y) != 0u; bits = wide_shift_right(bits, Wide(1u, 0u))) {
        result = select(result, wide_mul(result, square), (bits.x & 1u) != 0u);
        square = wide_mul(square, square);
    }
    let vanishes = has_sign && wide_is_negative(b) && any(wide_abs(a, true) != Wide(1u, 0u));
    return select(result, Wide(), vanishes);
}

fn wide_to_float(a: Wide, has_sign: bool) -> f32 {
    let size = wide_abs(a, has_sign);
    // The top 32 bits, with any lower one kept as a last bit so that rounding happens once.
    let dropped = 32u - countLeadingZeros(size.y);
    let top = wide_shift_right(size, Wide(dropped, 0u));
    let inexact = any(wide_shift_left(top, Wide(dropped, 0u)) != size);
    let value = ldexp(f32(top.x | u32(inexact)), i32(dropped));
    return select(value, -value, has_sign && wide_is_negative(a));
}

fn wide_from_float(x: f32, has_sign: bool) -> Wide {
    let size = select(max(x, 0.0), abs(x), has_sign);
    let high = floor(size * (1.0 / 4294967296.0));
    let exact = Wide(u32(size - high * 4294967296.0), u32(high));
    let most = select(Wide(0xffffffffu), Wide(0xffffffffu, 0x7fffffffu), has_sign);
    let saturates = high >= select(4294967296.0, 2147483648.0, has_sign);
    let value = select(select(exact, most, saturates), select(wide_neg(exact), ~most, saturates), x < 0.0);
    return select(value, Wide(), is_nan(x));
}

// An index into `extent` elements: from the end when negative, then clamped.
fn wide_to_index(index: Wide, has_sign: bool, extent: u32) -> u32 {
    let size = wide_abs(index, has_sign);
    let near = select(min(size.x, extent), extent, size.y != 0u);
    return select(min(near, extent - 1u), extent - near, has_sign && wide_is_negative(index));
}
