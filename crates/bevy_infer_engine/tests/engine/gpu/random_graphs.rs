//! Random valid graphs: the optimised, fused GPU plan against the plain graph on the CPU.

use bevy_infer_engine::{
    DType, Error, Result, Tensor, Value,
    gpu::Tier,
    graph::{Binary, Interpolation, PadMode, Reduction, Unary, Window},
};

use super::support::{BASELINE, BEST, Case, Expected, FULL, REFERENCE, open, seeds};

const MOST_ELEMENTS: usize = 50_000;

#[test]
fn random_graphs_match_the_cpu() {
    for seed in seeds(120) {
        let configurations = [(&BASELINE, FULL), (&BEST, FULL), (&BASELINE, REFERENCE)];
        let (gpu, options) = &configurations[seed as usize % 5 / 2];
        random_graph(seed, &[1, 2, 3, 4, 5, 8, 13]).check(gpu, options);
    }
}

#[test]
fn random_graphs_in_tiny_bindings_match_the_cpu_or_are_refused() {
    let gpu = open(
        Tier::Baseline,
        wgpu::Limits { max_storage_buffer_binding_size: 1 << 14, ..Default::default() },
    );
    let (mut tried, mut refused) = (0, 0);
    for seed in seeds(60) {
        let expected = random_graph(seed, &[4, 7, 12, 20]);
        tried += 1;
        match gpu.compile(&expected.graph, &FULL) {
            Err(Error::Limit(_)) => refused += 1,
            _ => drop(expected.check(&gpu, &FULL)),
        }
    }
    assert!(refused * 2 < tried, "{refused} of {tried} were refused");
}

/// Single primitives seldom fall into the patterns that the optimiser rewrites.
#[test]
fn random_networks_match_the_cpu() {
    for seed in seeds(16) {
        let mut case = Case::new(seed);
        let shape = [case.rng.usize(1..3), 3, case.rng.usize(6..14), case.rng.usize(6..14)];
        let mut values = vec![case.input(&shape)];
        while values.len() < 7 {
            let (x, skip) = (values[values.len() - 1], *case.rng.choice(&values).unwrap());
            values.extend(
                layer(&mut case, x, skip).ok().filter(|&y| case.b.ty(y).len() < MOST_ELEMENTS),
            );
        }
        let outputs = [values[6], *case.rng.choice(&values).unwrap()];
        case.finish(&outputs).check(if seed % 2 == 0 { &BASELINE } else { &BEST }, &FULL);
    }
}

/// One more layer of an image network after `x`.
fn layer(case: &mut Case, x: Value, skip: Value) -> Result<Value> {
    let (shape, mut rng) = (case.b.shape(x), case.rng.fork());
    let axes = rng.choice([&[2, 3][..], &[2, 3], &[1], &[1, 2, 3]]).unwrap();
    let (gain, outputs) = (case.constant(&[shape[1], 1, 1], 1.0), rng.choice([3, 4, 10]).unwrap());
    let window = Window { padding: (rng.usize(..2), 1), ..Window::new(3, rng.usize(1..3)) };
    let b = &case.b;
    // A large epsilon keeps a norm from magnifying rounding errors.
    match rng.usize(..10) {
        0 | 1 => Ok(case.conv(x, outputs, 3, rng.usize(1..3), 1)),
        2 => {
            use PadMode::*;
            let large = b.repeat(x, &[1, 1, rng.usize(1..4), rng.usize(2..5)])?;
            let mode = rng.choice([Fill, Edge, Reflect, Symmetric, Wrap]).unwrap();
            let padded = b.pad(large, &[(0, 0), (0, 0), (1, 1), (1, 1)], mode)?;
            Ok(case.conv(padded, outputs, 3, 1, 0))
        }
        3 => b.add(b.standardize(x, axes, gain, 0.1)?, gain),
        4 => {
            let centred = b.sub(x, b.reduce(Reduction::Mean, x, axes)?)?;
            let variance = b.reduce(Reduction::Mean, b.pow(centred, 2.0)?, axes)?;
            b.mul(b.div(centred, b.sqrt(b.add(variance, 0.1)?)?)?, gain)
        }
        5 => b.softmax(x, axes),
        6 if rng.bool() => b.max_pool(x, &[window; 2]),
        6 => b.average_pool(x, &[window; 2]),
        7 => {
            let size = [&shape[..2], &b.shape(skip)[2..]].concat();
            b.concat(&[b.resize(x, &size, Interpolation::Linear)?, skip], 1)
        }
        8 => b.add(b.relu(x)?, skip),
        _ => b.mul(x, b.sigmoid(b.reduce(Reduction::Mean, x, axes)?)?),
    }
}

pub fn random_graph(seed: u64, extents: &[usize]) -> Expected {
    let mut case = Case::new(seed);
    let rank = case.rng.choice([1, 2, 3, 4, 4, 4, 5]).unwrap();
    let mut shape: Vec<usize> = (0..rank).map(|_| *case.rng.choice(extents).unwrap()).collect();
    while shape.iter().product::<usize>() >= MOST_ELEMENTS {
        shape.pop();
    }
    let first = case.input(&shape);
    random_steps(case, first)
}

/// Finishes a graph with some random steps from `first`.
pub fn random_steps(mut case: Case, first: Value) -> Expected {
    let mut values = vec![first];
    let length = case.rng.usize(3..14);
    while values.len() < length {
        let recent = &values[values.len().saturating_sub(2)..];
        let (x, other) = (*case.rng.choice(recent).unwrap(), *case.rng.choice(&values).unwrap());
        // Choices that do not suit the shapes are refused by the builder, and drawn again.
        values.extend(
            extend(&mut case, x, other).ok().filter(|&y| case.b.ty(y).len() < MOST_ELEMENTS),
        );
    }
    let outputs = [values[length - 1], values[length - 2], *case.rng.choice(&values).unwrap()];
    case.finish(&outputs)
}

/// One more step from `x`. All are continuous, so that rounding cannot flip a result.
fn extend(case: &mut Case, x: Value, other: Value) -> Result<Value> {
    let shape = case.b.shape(x);
    let mut rng = case.rng.fork();
    let axis = rng.usize(..shape.len());
    let extent = shape[axis];
    let with_extent = |extent: usize| [&shape[..axis], &[extent], &shape[axis + 1..]].concat();
    let mut broadcastable = |shape: &[usize]| -> Vec<usize> {
        shape.iter().map(|&extent| if case.rng.bool() { extent } else { 1 }).collect()
    };
    let (partner, mut index_shape) = (broadcastable(&shape), broadcastable(&shape));
    index_shape[axis] = rng.usize(1..7);
    let positions = (0..index_shape.iter().product()).map(|_: usize| rng.i64(-20..20)).collect();
    let indices = Tensor::new(&*index_shape, positions)?
        .cast(rng.choice([DType::I64, DType::I32, DType::I8]).unwrap());
    let operand = |case: &mut Case, tensor: Tensor| {
        if case.rng.bool() { case.input_of(tensor) } else { case.b.constant(tensor) }
    };

    match rng.usize(..19) {
        0 => case.b.unary(rng.choice([Unary::Tanh, Unary::Abs, Unary::Sigmoid]).unwrap(), x),
        1 | 2 => case.b.binary(rng.choice([Binary::Add, Binary::Max]).unwrap(), x, other),
        3 => {
            let tensor = case.noise(&partner, 1.0);
            let y = operand(case, tensor);
            case.b.binary(rng.choice([Binary::Sub, Binary::Mul]).unwrap(), y, x)
        }
        4 => case.b.select(case.b.less(x, 0.0)?, case.b.mul(x, 0.1)?, x),
        5 => {
            let mut order: Vec<usize> = (0..shape.len()).collect();
            rng.shuffle(&mut order);
            case.b.transpose(x, &order)
        }
        6 => {
            let mut reshaped = shape.clone();
            if rng.bool() && axis > 0 {
                reshaped[axis - 1] *= reshaped.remove(axis);
            } else {
                let outer = rng.usize(1..5);
                reshaped.splice(axis..=axis, [outer, extent / outer]);
            }
            case.b.reshape(x, &reshaped)
        }
        7 => case.b.slice(
            x,
            axis,
            rng.usize(..extent),
            rng.usize(1..=extent),
            rng.choice([1, 1, 2, -1]).unwrap(),
        ),
        8 => {
            let mut amounts = vec![(0, 0); shape.len()];
            amounts[axis] = (rng.choice([0, 1, 4, 9]).unwrap(), rng.usize(..6));
            use PadMode::*;
            case.b.pad(x, &amounts, rng.choice([Fill, Edge, Reflect, Symmetric, Wrap]).unwrap())
        }
        9 => {
            let part = case.input(&with_extent(rng.usize(1..6)));
            let mut parts = [x, part, case.b.neg(x)?];
            rng.shuffle(&mut parts);
            case.b.concat(&parts, axis)
        }
        10 => {
            let indices = operand(case, indices);
            case.b.gather(x, indices, axis)
        }
        11 => {
            let (indices, updates) =
                (operand(case, indices), case.input(&with_extent(index_shape[axis])));
            case.b.scatter(
                x,
                indices,
                updates,
                axis,
                rng.choice([None, Some(Binary::Add)]).unwrap(),
            )
        }
        12 | 13 => {
            use Reduction::*;
            let axes: Vec<usize> =
                (0..shape.len()).filter(|&own| own == axis || rng.bool()).collect();
            case.b.reduce(rng.choice([Mean, Variance, Min, Max]).unwrap(), x, &axes)
        }
        14 => case.b.scan(rng.choice([Binary::Add, Binary::Max]).unwrap(), x, axis),
        15 => {
            let positions = match rng.bool() {
                true => case.b.arg_sort(x, axis, rng.bool())?,
                false => case.b.reduce(Reduction::ArgMax, x, &[axis])?,
            };
            case.b.gather(x, positions, axis)
        }
        16 => case.b.repeat(
            x,
            &(0..shape.len()).map(|own| 1 + usize::from(own == axis)).collect::<Vec<_>>(),
        ),
        17 if shape.len() == 4 => {
            Ok(case.conv(x, rng.choice([1, 4, 6, shape[1]]).unwrap(), 3, 1, 1))
        }
        _ => {
            let weights = case.noise(&[shape[shape.len() - 1], rng.usize(1..10)], 0.5);
            let weights = operand(case, weights);
            case.b.matmul(x, weights)
        }
    }
}
