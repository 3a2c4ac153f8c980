// Fills items of a tensor, each from a region of a texture. One invocation a pixel of the tensor.

#import bevy_infer::picture::{
    LARGEST_HALF, Picture, SRGB_FORMAT, clamped, decode, element, finite, finite_texel, flipped,
    reordered, tent, tent_weight,
}
#import bevy_render::color_operations::linear_to_srgb

struct Parameters {
    picture: Picture,
    // The share of red, green and blue in a picture of one channel.
    gray: vec3<f32>,
    // The texture's channel count, and its value for 1.
    components: u32,
    white: f32,
    // Whether the edge is repeated beyond the picture, where there is black otherwise.
    repeats_edge: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read_write> tensor: array<u32>;
// For each item, two rows of an affine transform from its unit square to the picture's.
@group(0) @binding(2) var<storage, read> regions: array<f32>;
#ifdef UNSIGNED_TEXELS
@group(0) @binding(3) var texels: texture_2d<u32>;
#else ifdef SIGNED_TEXELS
@group(0) @binding(3) var texels: texture_2d<i32>;
#else ifdef MULTISAMPLED
@group(0) @binding(3) var texels: texture_multisampled_2d<f32>;
#else
@group(0) @binding(3) var texels: texture_2d<f32>;
#endif

// A pixel of the picture, in linear light.
fn fetch(pixel: vec2<i32>) -> vec4<f32> {
    let picture = parameters.picture;
    let loaded = vec4<f32>(textureLoad(texels, vec2<i32>(picture.origin) + pixel, 0));
    var texel = finite_texel(loaded, picture.encoding);
    if parameters.white != 1.0 {
        texel /= vec4(vec3(parameters.white), select(1.0, parameters.white, parameters.components == 4u));
    }
    if parameters.components == 1u {
        texel = vec4(texel.rrr, 1.0);
    }
    return clamped(picture, decode(texel, picture.encoding));
}

fn region_row(start: u32) -> vec3<f32> {
    let row = finite(vec4(regions[start], regions[start + 1u], regions[start + 2u], 0.0), 1.0);
    return clamp(row.xyz, vec3(-LARGEST_HALF), vec3(LARGEST_HALF));
}

// A pixel of an item, in the tensor's colour space.
fn resample(pixel: vec2<u32>, item: u32) -> vec4<f32> {
    let picture = parameters.picture;
    let extent = vec2<f32>(picture.extent);
    let per_pixel = vec3(1.0 / vec2<f32>(picture.visible), 1.0);
    let across = region_row(item * 6u) * per_pixel * extent.x;
    let down = region_row(item * 6u + 3u) * per_pixel * extent.y;
    let centre = vec3(vec2<f32>(pixel) + 0.5, 1.0);
    let position = vec2(dot(across, centre), dot(down, centre));
    if parameters.repeats_edge == 0u && (any(position < vec2(0.0)) || any(position > extent)) {
        return vec4(0.0);
    }

    let ratio = vec2(length(across.xy), length(down.xy));
    let taps = tent(position, ratio, vec2(0), vec2<i32>(picture.extent) - 1);
    var sum = vec4(0.0);
    var weights = 0.0;
    for (var y = taps.first.y; y <= taps.last.y; y += taps.stride.y) {
        for (var x = taps.first.x; x <= taps.last.x; x += taps.stride.x) {
            let weight = tent_weight(taps, vec2(x, y));
            sum += weight * fetch(vec2(x, y));
            weights += weight;
        }
    }
    var color = sum / weights;
    if picture.srgb != 0u {
        color = vec4(linear_to_srgb(color.rgb), color.a);
        // A device may decode sRGB half a byte off, which a network can magnify many times over.
        if picture.encoding == SRGB_FORMAT && all(taps.first == taps.last) {
            color = round(color * 255.0) / 255.0;
        }
    }
    return color;
}

@compute @workgroup_size(16, 16)
fn to_tensor(@builtin(global_invocation_id) id: vec3<u32>) {
    let picture = parameters.picture;
    if any(id.xy >= picture.size) {
        return;
    }
    // Padding repeats the edge.
    var color = resample(flipped(picture, min(id.xy, picture.visible - 1u)), id.z);
    if picture.channels == 1u {
        color.r = dot(color.rgb, parameters.gray);
    }
    let values = reordered(picture, color) * picture.scale + picture.bias;
    let bytes = vec4<u32>(clamp(round(values), vec4(0.0), vec4(255.0)));
    let words = select(bitcast<vec4<u32>>(values), bytes, picture.bytes != 0u);
    let first = element(picture, id.xy, id.z);
    for (var channel = 0u; channel < 4u; channel++) {
        if channel < picture.channels {
            tensor[first + channel * picture.strides.z] = words[channel];
        }
    }
}
