// Makes a mip level of the one above it. Each pixel is the mean of the area that it covers, which
// at odd sizes takes in parts of three texels.

#import bevy_core_pipeline::fullscreen_vertex_shader::FullscreenVertexOutput

@group(0) @binding(0) var above: texture_2d<f32>;

@fragment
fn shrink(in: FullscreenVertexOutput) -> @location(0) vec4<f32> {
    let size = textureDimensions(above);
    let ratio = vec2<f32>(size) / vec2<f32>(max(size / 2u, vec2(1u)));
    let start = floor(in.position.xy) * ratio;
    var sum = vec4(0.0);
    for (var tap = 0u; tap < 9u; tap++) {
        let texel = floor(start) + vec2(f32(tap % 3u), f32(tap / 3u));
        let cover = max(min(texel + 1.0, start + ratio) - max(texel, start), vec2(0.0)) / ratio;
        sum += cover.x * cover.y * textureLoad(above, min(vec2<u32>(texel), size - 1u), 0);
    }
    return sum;
}
