// Converts between a texture and a dense tensor of 32-bit words. With TO_TENSOR this is a compute
// pass over the tensor's pixels; without, a full-screen fragment pass over the texture's.

#import bevy_core_pipeline::fullscreen_vertex_shader::FullscreenVertexOutput
#import bevy_render::color_operations::{
    linear_rgb_to_oklab, linear_to_srgb, oklab_to_linear_rgb, srgb_to_linear,
}

struct Parameters {
    // Channel i holds color * scale[i] + bias[i].
    scale: vec4<f32>,
    bias: vec4<f32>,
    // The corners of the texture's pixels that show the tensor.
    shown: vec4<f32>,
    // Elements from one column, row and channel to the next.
    strides: vec3<u32>,
    channels: u32,
    // The part of the texture that is the picture.
    origin: vec2<u32>,
    extent: vec2<u32>,
    // The tensor's size, and the part of it that is not padding.
    size: vec2<u32>,
    visible: vec2<u32>,
    flip: u32,
    blue_first: u32,
    // Whether the tensor is sRGB-encoded, and whether it holds integers.
    srgb: u32,
    bytes: u32,
    // The texture's encoding, its channel count, and its value for 1.
    encoding: u32,
    components: u32,
    white: f32,
    strength: f32,
    // The look-up table's domain, whether there is one, and whether it has an sRGB format.
    table_start: vec3<f32>,
    graded: u32,
    table_span: vec3<f32>,
    srgb_table: u32,
}

const SRGB = 1u;
const OKLAB = 2u;
const DATA = 3u;
const SRGB_FORMAT = 4u;

const BT601_LUMA = vec3(0.299, 0.587, 0.114);
const LARGEST_HALF = 65504.0;
// Beyond this many taps along an axis, shrinking skips texels.
const MOST_TAPS = 64;

@group(0) @binding(0) var<uniform> parameters: Parameters;
#ifdef TO_TENSOR
@group(0) @binding(1) var<storage, read_write> tensor: array<u32>;
#else
@group(0) @binding(1) var<storage, read> tensor: array<u32>;
@group(0) @binding(3) var table: texture_3d<f32>;
#endif
#ifdef UNSIGNED_TEXELS
@group(0) @binding(2) var texels: texture_2d<u32>;
#else ifdef SIGNED_TEXELS
@group(0) @binding(2) var texels: texture_2d<i32>;
#else
@group(0) @binding(2) var texels: texture_2d<f32>;
#endif

// One NaN would spread over a whole frame through a normalisation layer. Compilers may assume that
// floats are finite, so this looks at bits.
fn finite(value: vec4<f32>) -> vec4<f32> {
    let bits = bitcast<vec4<u32>>(value);
    let magnitude = bits & vec4(0x7fffffffu);
    let infinity = vec4(0x7f800000u);
    let largest = (bits & vec4(0x80000000u)) | bitcast<vec4<u32>>(vec4(LARGEST_HALF));
    let replacement = select(vec4(0u), largest, magnitude == infinity);
    return bitcast<vec4<f32>>(select(replacement, bits, magnitude < infinity));
}

fn is_srgb_tensor() -> bool {
    return parameters.srgb != 0u && parameters.encoding != DATA;
}

fn clamped(color: vec4<f32>) -> vec4<f32> {
    return select(color, saturate(color), is_srgb_tensor());
}

fn decode(texel: vec4<f32>) -> vec4<f32> {
    switch parameters.encoding {
        case SRGB: { return vec4(srgb_to_linear(texel.rgb), texel.a); }
        case OKLAB: { return vec4(oklab_to_linear_rgb(texel.rgb), texel.a); }
        default: { return texel; }
    }
}

fn reordered(color: vec4<f32>) -> vec4<f32> {
    return select(color, color.bgra, parameters.blue_first != 0u);
}

// Flips inside the visible part, so that padding stays at the end of the tensor.
fn flipped(pixel: vec2<u32>) -> vec2<u32> {
    return select(pixel, vec2(pixel.x, parameters.visible.y - 1u - pixel.y), parameters.flip != 0u);
}

#ifdef TO_TENSOR

// A pixel of the texture, in linear light.
fn fetch(pixel: vec2<u32>) -> vec4<f32> {
    var texel = finite(vec4<f32>(textureLoad(texels, parameters.origin + pixel, 0)));
#ifndef FLOAT_TEXELS
    texel /= vec4(vec3(parameters.white), select(1.0, parameters.white, parameters.components == 4u));
#endif
    if parameters.components == 1u {
        texel = vec4(texel.rrr, 1.0);
    }
    return clamped(decode(texel));
}

#else

// A pixel of the tensor, with black at 0 and white at 1.
fn fetch(pixel: vec2<u32>) -> vec4<f32> {
    let first = dot(flipped(pixel), parameters.strides.xy);
    let at = first + min(vec4(0u, 1u, 2u, 3u), vec4(parameters.channels - 1u)) * parameters.strides.z;
    let words = vec4(tensor[at.x], tensor[at.y], tensor[at.z], tensor[at.w]);
    let values = select(finite(bitcast<vec4<f32>>(words)), vec4<f32>(words), parameters.bytes != 0u);
    return clamped((values - parameters.bias) / parameters.scale);
}

#endif

// A pixel of the picture that `fetch` has at `old_size`, resized to `new_size`. The filter is a
// tent: bilinear when enlarging, and wide enough to take in every pixel when shrinking.
fn resample(pixel: vec2<u32>, old_size: vec2<u32>, new_size: vec2<u32>) -> vec4<f32> {
    if all(old_size == new_size) {
        return fetch(pixel);
    }
    let ratio = vec2<f32>(old_size) / vec2<f32>(new_size);
    let radius = max(ratio, vec2(1.0));
    let centre = (vec2<f32>(pixel) + 0.5) * ratio - 0.5;
    let first = max(vec2<i32>(floor(centre - radius)) + 1, vec2(0));
    let last = min(vec2<i32>(ceil(centre + radius)) - 1, vec2<i32>(old_size) - 1);
    let stride = (last - first) / MOST_TAPS + 1;
    var sum = vec4(0.0);
    var weights = 0.0;
    for (var y = first.y; y <= last.y; y += stride.y) {
        for (var x = first.x; x <= last.x; x += stride.x) {
            let tent = 1.0 - abs(vec2(f32(x), f32(y)) - centre) / radius;
            sum += tent.x * tent.y * fetch(vec2(u32(x), u32(y)));
            weights += tent.x * tent.y;
        }
    }
    return sum / weights;
}

#ifdef TO_TENSOR

@compute @workgroup_size(16, 16)
fn to_tensor(@builtin(global_invocation_id) id: vec3<u32>) {
    if any(id.xy >= parameters.size) {
        return;
    }
    // Padding repeats the edge.
    let pixel = flipped(min(id.xy, parameters.visible - 1u));
    var color = resample(pixel, parameters.extent, parameters.visible);
    if is_srgb_tensor() {
        color = vec4(linear_to_srgb(color.rgb), color.a);
        // A device may decode sRGB half a byte off, which a network can magnify many times over.
        if parameters.encoding == SRGB_FORMAT && all(parameters.extent == parameters.visible) {
            color = round(color * 255.0) / 255.0;
        }
    }
    if parameters.channels == 1u && parameters.encoding != DATA {
        color.r = dot(color.rgb, BT601_LUMA);
    }
    let values = reordered(color) * parameters.scale + parameters.bias;
    let bytes = vec4<u32>(clamp(round(values), vec4(0.0), vec4(255.0)));
    let words = select(bitcast<vec4<u32>>(values), bytes, parameters.bytes != 0u);
    let first = dot(id.xy, parameters.strides.xy);
    for (var channel = 0u; channel < 4u; channel++) {
        if channel < parameters.channels {
            tensor[first + channel * parameters.strides.z] = words[channel];
        }
    }
}

#else

fn encode(color: vec4<f32>) -> vec4<f32> {
    switch parameters.encoding {
        case SRGB: { return vec4(linear_to_srgb(color.rgb), color.a); }
        case OKLAB: { return vec4(linear_rgb_to_oklab(color.rgb), color.a); }
        default: { return color; }
    }
}

fn look_up(color: vec3<f32>) -> vec3<f32> {
    let last = textureDimensions(table) - 1u;
    let at = saturate((color - parameters.table_start) / parameters.table_span) * vec3<f32>(last);
    var sum = vec3(0.0);
    for (var corner = 0u; corner < 8u; corner++) {
        let side = vec3(corner, corner >> 1u, corner >> 2u) & vec3(1u);
        var texel = textureLoad(table, min(vec3<u32>(at) + side, last), 0).rgb;
        if parameters.srgb_table != 0u && is_srgb_tensor() {
            texel = linear_to_srgb(texel);
        }
        let weights = select(1.0 - fract(at), fract(at), side == vec3(1u));
        sum += weights.x * weights.y * weights.z * texel;
    }
    return sum;
}

// `texels` is what lies under the result: a camera's plain frame, or else only a source of alpha.
@fragment
fn to_texture(in: FullscreenVertexOutput) -> @location(0) vec4<f32> {
    let under = textureLoad(texels, vec2<u32>(in.uv * vec2<f32>(textureDimensions(texels))), 0);
    if any(in.position.xy < parameters.shown.xy) || any(in.position.xy >= parameters.shown.zw) {
        return under;
    }
    let pixel = vec2<u32>(in.position.xy) - parameters.origin;
    var color = reordered(resample(pixel, parameters.visible, parameters.extent));
    switch parameters.channels {
        case 1u: { color = vec4(color.rrr, under.a); }
        case 2u: { color = vec4(color.rg, 0.0, under.a); }
        case 3u: { color.a = under.a; }
        default: {}
    }
    if parameters.graded != 0u && parameters.encoding != DATA {
        color = vec4(look_up(color.rgb), color.a);
    }
    if is_srgb_tensor() {
        color = vec4(srgb_to_linear(color.rgb), color.a);
    }
    if parameters.strength < 1.0 {
        color = mix(decode(finite(under)), color, parameters.strength);
    }
    return encode(color);
}

#endif
