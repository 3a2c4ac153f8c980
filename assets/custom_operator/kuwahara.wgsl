// Kuwahara's filter: each pixel takes the mean of the calmest of the four squares that meet at it.
// That flattens texture and keeps edges. input0 is an RGB picture, and input1 the squares' radius.

fn brightness(n: i32, y: i32, x: i32) -> f32 {
    return input0(n, 0, y, x) + input0(n, 1, y, x) + input0(n, 2, y, x);
}

fn compute(n: i32, c: i32, y: i32, x: i32) -> f32 {
    let radius = input1();
    let count = f32((radius + 1) * (radius + 1));
    var least_variance = 1e30;
    var result = 0.0;
    for (var square = 0; square < 4; square++) {
        let top = y - radius * (square / 2);
        let left = x - radius * (square % 2);
        // Of this channel, of the brightness, and of the brightness squared.
        var means = vec3(0.0);
        for (var row = top; row <= top + radius; row++) {
            for (var column = left; column <= left + radius; column++) {
                let light = brightness(n, row, column);
                means += vec3(input0(n, c, row, column), light, light * light) / count;
            }
        }
        let variance = means.z - means.y * means.y;
        if variance < least_variance {
            least_variance = variance;
            result = means.x;
        }
    }
    return result;
}
