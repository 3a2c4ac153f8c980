// Draws a tensor into a texture, in a full-screen pass. With CAMERA it is blended with the plain
// frame, and with HISTORY also with the last frame's result. With PACKED it is a compute pass that
// fills a buffer with the texels; see packer.rs.

#import bevy_core_pipeline::fullscreen_vertex_shader::FullscreenVertexOutput
#import bevy_infer::picture::{
    LARGEST_HALF, Picture, bilinear, clamped, decode, element, encode, finite, finite_texel,
    flipped, reordered, tent, tent_weight,
}
#import bevy_render::color_operations::{linear_to_srgb, srgb_to_linear}

struct Parameters {
    picture: Picture,
    // The corners, in the target's pixels, of the tensor and of the part that shows it.
    window: vec4<f32>,
    shown: vec4<f32>,
    // The tensor's size with its tiles put together, the step between them, and their number.
    whole: vec2<u32>,
    tile_step: vec2<f32>,
    tile_count: vec2<u32>,
    // From the picture's origin, the parts of `under` and `motion` that cover the target.
    under_extent: vec2<u32>,
    motion_extent: vec2<u32>,
    strength: f32,
    // Whether light beyond white goes round the model.
    keeps_highlights: u32,
    // Whether an effect only copies an sRGB result of three floats a pixel, and 1 / scale for that.
    is_copy: u32,
    unscale: vec3<f32>,
    // The share of the history to keep.
    kept: f32,
    // The look-up table's domain, whether there is one, and whether it has an sRGB format.
    table_start: vec3<f32>,
    graded: u32,
    table_span: vec3<f32>,
    srgb_table: u32,
    // The bytes from one row of packed texels to the next.
    packed_row: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> tensor: array<u32>;
// A camera's plain frame, or else only a source of alpha.
@group(0) @binding(2) var under: texture_2d<f32>;
@group(0) @binding(3) var table: texture_3d<f32>;
@group(0) @binding(4) var mask: texture_2d<f32>;
#ifdef HISTORY
@group(0) @binding(5) var history: texture_2d<u32>;
#ifdef MULTISAMPLED
@group(0) @binding(6) var motion: texture_multisampled_2d<f32>;
#else
@group(0) @binding(6) var motion: texture_2d<f32>;
#endif
#endif

// A pixel of an item, with black at 0 and white at 1.
fn fetch_item(pixel: vec2<u32>, item: u32) -> vec4<f32> {
    let picture = parameters.picture;
    let channels = min(vec4(0u, 1u, 2u, 3u), vec4(picture.channels - 1u));
    let at = element(picture, flipped(picture, pixel), item) + channels * picture.strides.z;
    let words = vec4(tensor[at.x], tensor[at.y], tensor[at.z], tensor[at.w]);
    let floats = finite(bitcast<vec4<f32>>(words), LARGEST_HALF);
    let values = select(floats, vec4<f32>(words), picture.bytes != 0u);
    return clamped(picture, (values - picture.bias) / picture.scale);
}

// A pixel of the whole picture.
fn fetch(pixel: vec2<i32>) -> vec4<f32> {
#ifdef TILED
    let size = vec2<f32>(parameters.picture.visible);
    let step = parameters.tile_step;
    let overlap = max(size - step, vec2(1e-3));
    let last_start = max(vec2<f32>(parameters.whole) - size, vec2(0.0));
    let centre = vec2<f32>(pixel) + 0.5;
    let nearest = vec2<u32>(centre / step);
    let last = min(nearest + 1u, parameters.tile_count - 1u);
    let first = min(max(nearest, vec2(1u)) - 1u, last);
    var sum = vec4(0.0);
    var weights = 0.0;
    for (var y = first.y; y <= last.y; y++) {
        for (var x = first.x; x <= last.x; x++) {
            let within = centre - round(min(vec2(f32(x), f32(y)) * step, last_start));
            let inset = min(within, size - within);
            if all(inset > vec2(0.0)) {
                // Not 0, since at the picture's edge one tile is all that there is.
                let ramp = clamp(inset / overlap * 2.0 - 0.5, vec2(1e-4), vec2(1.0));
                let item = y * parameters.tile_count.x + x;
                sum += ramp.x * ramp.y * fetch_item(vec2<u32>(within), item);
                weights += ramp.x * ramp.y;
            }
        }
    }
    return sum / max(weights, 1e-9);
#else
    return fetch_item(vec2<u32>(pixel), 0u);
#endif
}

fn resample(position: vec2<f32>) -> vec4<f32> {
    let corner = parameters.window.xy;
    let ratio = vec2<f32>(parameters.whole) / (parameters.window.zw - corner);
    // A letterbox's bars stay out of the filter.
    let start = vec2<f32>(parameters.picture.origin) - corner;
    let end = start + vec2<f32>(parameters.picture.extent);
    let last = vec2<i32>(parameters.whole) - 1;
    let low = clamp(vec2<i32>(ceil(start * ratio - 0.5)), vec2(0), last);
    let high = clamp(vec2<i32>(floor(end * ratio - 0.5)), low, last);
    let taps = tent((position - corner) * ratio, ratio, low, high);
    var sum = vec4(0.0);
    var weights = 0.0;
    for (var y = taps.first.y; y <= taps.last.y; y += taps.stride.y) {
        for (var x = taps.first.x; x <= taps.last.x; x += taps.stride.x) {
            let weight = tent_weight(taps, vec2(x, y));
            sum += weight * fetch(vec2(x, y));
            weights += weight;
        }
    }
    return sum / weights;
}

fn look_up(color: vec3<f32>) -> vec3<f32> {
    let last = textureDimensions(table) - 1u;
    let at = saturate((color - parameters.table_start) / parameters.table_span) * vec3<f32>(last);
    var sum = vec3(0.0);
    for (var corner = 0u; corner < 8u; corner++) {
        let side = vec3(corner, corner >> 1u, corner >> 2u) & vec3(1u);
        var texel = textureLoad(table, min(vec3<u32>(at) + side, last), 0).rgb;
        if parameters.srgb_table != 0u && parameters.picture.srgb != 0u {
            texel = linear_to_srgb(texel);
        }
        let weights = select(1.0 - fract(at), fract(at), side == vec3(1u));
        sum += weights.x * weights.y * weights.z * texel;
    }
    return sum;
}

// The model's result in linear light, with `alpha` if it has none.
fn result(position: vec2<f32>, alpha: f32) -> vec4<f32> {
    var color = reordered(parameters.picture, resample(position));
    switch parameters.picture.channels {
        case 1u: { color = vec4(color.rrr, alpha); }
        case 2u: { color = vec4(color.rg, 0.0, alpha); }
        case 3u: { color.a = alpha; }
        default: {}
    }
    if parameters.graded != 0u {
        color = vec4(look_up(color.rgb), color.a);
    }
    if parameters.picture.srgb != 0u {
        color = vec4(srgb_to_linear(color.rgb), color.a);
    }
    return color;
}

struct Plain {
    color: vec4<f32>,
    // The part of it that is beyond white.
    excess: vec3<f32>,
}

fn plain_at(uv: vec2<f32>) -> Plain {
    let encoding = parameters.picture.encoding;
    let taps = bilinear(uv * vec2<f32>(parameters.under_extent), parameters.under_extent);
    var plain = Plain();
    for (var y = taps.first.y; y <= taps.last.y; y++) {
        for (var x = taps.first.x; x <= taps.last.x; x++) {
            let texel = textureLoad(under, vec2<i32>(parameters.picture.origin) + vec2(x, y), 0);
            let color = decode(finite_texel(texel, encoding), encoding);
            let weight = tent_weight(taps, vec2(x, y));
            plain.color += weight * color;
            plain.excess += weight * max(color.rgb - 1.0, vec3(0.0));
        }
    }
    return plain;
}

fn mask_at(uv: vec2<f32>) -> f32 {
    let size = textureDimensions(mask);
    let taps = bilinear(uv * vec2<f32>(size), size);
    var sum = 0.0;
    for (var y = taps.first.y; y <= taps.last.y; y++) {
        for (var x = taps.first.x; x <= taps.last.x; x++) {
            sum += tent_weight(taps, vec2(x, y)) * finite(textureLoad(mask, vec2(x, y), 0), 1.0).r;
        }
    }
    return saturate(sum);
}

#ifdef HISTORY

// A texel of history holds the result in halves, and the plain frame in 5, 6 and 5 bits.
const LEVELS = vec3(31u, 63u, 31u);
const SHIFTS = vec3(16u, 21u, 27u);
// History fades out between these changes of the plain frame.
const SAME_SCENE = 0.04;
const OTHER_SCENE = 0.16;

fn remembered(color: vec3<f32>, plain: vec3<f32>) -> vec2<u32> {
    let halves = clamp(color, vec3(-LARGEST_HALF), vec3(LARGEST_HALF));
    let bits = vec3<u32>(round(linear_to_srgb(saturate(plain)) * vec3<f32>(LEVELS))) << SHIFTS;
    return vec2(pack2x16float(halves.rg), pack2x16float(vec2(halves.b, 0.0)) | bits.r | bits.g | bits.b);
}

fn smoothed(color: vec3<f32>, plain: vec3<f32>, uv: vec2<f32>) -> vec3<f32> {
    let picture = parameters.picture;
    var before = uv;
    if parameters.motion_extent.x > 0u {
        let pixel = picture.origin + vec2<u32>(uv * vec2<f32>(parameters.motion_extent));
        before -= finite(textureLoad(motion, pixel, 0), 1.0).xy;
    }
    if parameters.kept == 0.0 || any(before != saturate(before)) {
        return color;
    }
    let taps = bilinear(before * vec2<f32>(picture.extent), picture.extent);
    var old_color = vec3(0.0);
    var old_plain = vec3(0.0);
    for (var y = taps.first.y; y <= taps.last.y; y++) {
        for (var x = taps.first.x; x <= taps.last.x; x++) {
            let words = textureLoad(history, vec2<i32>(picture.origin) + vec2(x, y), 0);
            let weight = tent_weight(taps, vec2(x, y));
            old_color += weight * vec3(unpack2x16float(words.x), unpack2x16float(words.y & 0xffffu).x);
            old_plain += weight * vec3<f32>((vec3(words.y) >> SHIFTS) & LEVELS) / vec3<f32>(LEVELS);
        }
    }
    let change = abs(old_plain - linear_to_srgb(saturate(plain)));
    let novelty = smoothstep(SAME_SCENE, OTHER_SCENE, max(change.r, max(change.g, change.b)));
    return mix(color, old_color, parameters.kept * (1.0 - novelty));
}

#endif

// The usual effect, in as few instructions as may be.
fn copied(position: vec2<u32>) -> vec4<f32> {
    let picture = parameters.picture;
    let pixel = position - picture.origin;
    let plain = textureLoad(under, position, 0);
    if any(pixel >= picture.extent) {
        return plain;
    }
    let at = dot(pixel, picture.strides.xy) + vec3(0u, 1u, 2u) * picture.strides.z;
    let words = vec3(tensor[at.x], tensor[at.y], tensor[at.z]);
    let is_number = (words & vec3(0x7fffffffu)) < vec3(0x7f800000u);
    let values = bitcast<vec3<f32>>(select(vec3(0u), words, is_number));
    return vec4(srgb_to_linear(saturate((values - picture.bias.rgb) * parameters.unscale)), plain.a);
}

struct Output {
    @location(0) color: vec4<f32>,
#ifdef HISTORY
    @location(1) history: vec2<u32>,
#endif
}

fn shade(position: vec2<f32>) -> Output {
    var out = Output();
#ifndef HISTORY
    if parameters.is_copy != 0u {
        out.color = copied(vec2<u32>(position));
        return out;
    }
#endif
    let uv = (position - vec2<f32>(parameters.picture.origin)) / vec2<f32>(parameters.picture.extent);
    let is_shown = all(position >= parameters.shown.xy) && all(position < parameters.shown.zw);
#ifdef CAMERA
    if any(uv != saturate(uv)) {
        out.color = textureLoad(under, vec2<u32>(position), 0);
        return out;
    }
    let plain = plain_at(uv);
    var color = plain.color;
    if is_shown {
        color = result(position, color.a);
    }
#ifdef HISTORY
    color = vec4(smoothed(color.rgb, plain.color.rgb, uv), color.a);
    out.history = remembered(color.rgb, plain.color.rgb);
#endif
    color += vec4(plain.excess, 0.0) * f32(parameters.keeps_highlights);
    let strength = parameters.strength * mask_at(uv) * f32(is_shown);
    out.color = encode(plain.color * (1.0 - strength) + color * strength, parameters.picture.encoding);
#else
    if is_shown {
        out.color = result(position, plain_at(uv).color.a);
    }
#endif
    return out;
}

#ifdef PACKED

#ifdef PACKED_HALVES
@group(0) @binding(5) var<storage, read_write> texels: array<vec2<u32>>;
#else
@group(0) @binding(5) var<storage, read_write> texels: array<u32>;
#endif

@compute @workgroup_size(16, 16)
fn pack(@builtin(global_invocation_id) id: vec3<u32>) {
    if any(id.xy >= textureDimensions(under)) {
        return;
    }
    var color = shade(vec2<f32>(id.xy) + 0.5).color;
#ifdef PACKED_SRGB
    color = vec4(linear_to_srgb(saturate(color.rgb)), color.a);
#endif
#ifdef PACKED_BLUE_FIRST
    color = color.bgra;
#endif
#ifdef PACKED_HALVES
    color = clamp(color, vec4(-LARGEST_HALF), vec4(LARGEST_HALF));
    texels[id.y * (parameters.packed_row / 8u) + id.x] = vec2(pack2x16float(color.rg), pack2x16float(color.ba));
#else
    texels[id.y * (parameters.packed_row / 4u) + id.x] = pack4x8unorm(color);
#endif
}

#else

@fragment
fn draw(in: FullscreenVertexOutput) -> Output {
    return shade(in.position.xy);
}

#endif
