// What reading and drawing share: a picture that is both in a texture and in a dense tensor of
// 32-bit words, and the filter between the two.

#define_import_path bevy_infer::picture

#import bevy_render::color_operations::{
    linear_rgb_to_oklab, linear_to_srgb, oklab_to_linear_rgb, srgb_to_linear,
}

struct Picture {
    // Channel i holds color * scale[i] + bias[i].
    scale: vec4<f32>,
    bias: vec4<f32>,
    // Elements from one column, row, channel and item to the next, and the first element.
    strides: vec4<u32>,
    first: u32,
    channels: u32,
    // The tensor's size, and the part of it that is not padding.
    size: vec2<u32>,
    visible: vec2<u32>,
    // The part of the texture that is the picture.
    origin: vec2<u32>,
    extent: vec2<u32>,
    flip: u32,
    blue_first: u32,
    // Whether the tensor is sRGB-encoded, and whether it holds integers.
    srgb: u32,
    bytes: u32,
    // The texture's.
    encoding: u32,
}

const SRGB: u32 = 1u;
const OKLAB: u32 = 2u;
const DATA: u32 = 3u;
const SRGB_FORMAT: u32 = 4u;
const NORMALS: u32 = 5u;

const LARGEST_HALF: f32 = 65504.0;
// Beyond this many taps along an axis, shrinking skips texels.
const MOST_TAPS: i32 = 64;

// NaN becomes 0, and infinity `largest`. Compilers may assume that floats are finite, so this looks
// at bits.
fn finite(value: vec4<f32>, largest: f32) -> vec4<f32> {
    let bits = bitcast<vec4<u32>>(value);
    let magnitude = bits & vec4(0x7fffffffu);
    let infinity = vec4(0x7f800000u);
    let signed_largest = (bits & vec4(0x80000000u)) | bitcast<vec4<u32>>(vec4(largest));
    let replacement = select(vec4(0u), signed_largest, magnitude == infinity);
    return bitcast<vec4<f32>>(select(replacement, bits, magnitude < infinity));
}

// Through a normalisation layer, one NaN or one vast number would spoil a whole frame. So an
// infinite colour is only white.
fn finite_texel(texel: vec4<f32>, encoding: u32) -> vec4<f32> {
    return finite(texel, select(1.0, LARGEST_HALF, encoding == DATA));
}

fn decode(texel: vec4<f32>, encoding: u32) -> vec4<f32> {
    switch encoding {
        case SRGB: { return vec4(srgb_to_linear(texel.rgb), texel.a); }
        case OKLAB: { return vec4(oklab_to_linear_rgb(texel.rgb), texel.a); }
        case NORMALS: { return vec4(texel.rgb * 2.0 - 1.0, 1.0) * f32(any(texel.rgb > vec3(0.0))); }
        default: { return texel; }
    }
}

fn encode(color: vec4<f32>, encoding: u32) -> vec4<f32> {
    switch encoding {
        case SRGB: { return vec4(linear_to_srgb(color.rgb), color.a); }
        case OKLAB: { return vec4(linear_rgb_to_oklab(color.rgb), color.a); }
        default: { return color; }
    }
}

fn clamped(picture: Picture, color: vec4<f32>) -> vec4<f32> {
    return select(color, saturate(color), picture.srgb != 0u);
}

fn reordered(picture: Picture, color: vec4<f32>) -> vec4<f32> {
    return select(color, color.bgra, picture.blue_first != 0u);
}

// Flips inside the visible part, so that padding stays at the end of the tensor.
fn flipped(picture: Picture, pixel: vec2<u32>) -> vec2<u32> {
    return select(pixel, vec2(pixel.x, picture.visible.y - 1u - pixel.y), picture.flip != 0u);
}

// Where the first channel of a pixel is.
fn element(picture: Picture, pixel: vec2<u32>, item: u32) -> u32 {
    return picture.first + dot(vec3(pixel, item), picture.strides.xyw);
}

// A filter that is bilinear when enlarging, and wide enough to take in every pixel when shrinking.
struct Tent {
    centre: vec2<f32>,
    radius: vec2<f32>,
    first: vec2<i32>,
    last: vec2<i32>,
    stride: vec2<i32>,
}

// The filter at `position`, for a new pixel of `ratio` old ones, of which only `low` to `high` count.
fn tent(position: vec2<f32>, ratio: vec2<f32>, low: vec2<i32>, high: vec2<i32>) -> Tent {
    var centre = clamp(position - 0.5, vec2<f32>(low), vec2<f32>(high));
    var radius = clamp(ratio, vec2(1.0), vec2(65536.0));
    // At its own size a picture is copied, whatever the rounding in `position`.
    if all(abs(ratio - 1.0) < vec2(1e-4)) && all(abs(centre - round(centre)) < vec2(0.01)) {
        centre = round(centre);
        radius = vec2(1.0);
    }
    let first = max(vec2<i32>(floor(centre - radius)) + 1, low);
    let last = min(vec2<i32>(ceil(centre + radius)) - 1, high);
    return Tent(centre, radius, first, last, (last - first) / MOST_TAPS + 1);
}

fn tent_weight(taps: Tent, pixel: vec2<i32>) -> f32 {
    let weights = 1.0 - abs(vec2<f32>(pixel) - taps.centre) / taps.radius;
    return weights.x * weights.y;
}

// The bilinear filter at `position` in a picture of `size`.
fn bilinear(position: vec2<f32>, size: vec2<u32>) -> Tent {
    return tent(position, vec2(1.0), vec2(0), vec2<i32>(size) - 1);
}
