//! Runs consecutive element-wise nodes of `f32` on a short stretch at a time, so that only the last
//! result goes to memory.

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};

use super::{
    fusion::Group,
    memory::{Buffer, Kernel, LANES, Operands, kernel},
    movement::Strided,
    steps::step,
    vector::Function,
};
use crate::{Graph, Value, cpu::walk::Layout};

/// The elements in a register.
const STRETCH: usize = 512;
/// A broadcast constant with no longer a period is spread out once, not in each run.
const MOST_SPREAD_AHEAD: usize = 1 << 14;

pub(super) struct Chain {
    level: Level,
    steps: Vec<(Function, Vec<Source>)>,
    /// The operands that are spread out at the start of a run, and where to in the scratch memory.
    spreads: Vec<(usize, Spread, Range<usize>)>,
    spread_len: usize,
    register_len: usize,
}

enum Source {
    /// The sums of the product that the chain follows.
    Sums,
    Register(usize),
    Operand(usize),
    /// Elements with their period, which go on for a stretch after it.
    Constant(Buffer, usize),
    Spread(usize),
}

/// Broadcasts an operand over as many of the last axes as it varies along.
struct Spread {
    copy: Strided,
    copied: usize,
    /// A multiple of `copied`. If that is short, it is whole vectors, so that they stay aligned.
    period: usize,
    len: usize,
}

impl Spread {
    fn new(own: &[usize], shape: &[usize]) -> Self {
        let first = own.iter().position(|&extent| extent > 1).unwrap_or(own.len());
        let layout = Layout { shape: shape[first..].into(), ..Layout::dense(&own[first..]) };
        let copied: usize = layout.shape.iter().product();
        let period = match copied {
            ..=STRETCH => copied * (LANES >> copied.trailing_zeros().min(LANES.ilog2())),
            _ => copied,
        };
        let len = (period + STRETCH).min(shape.iter().product());
        Self { copy: Strided::new(&layout), copied, period, len }
    }

    fn fill(&self, operand: &[f32], target: &mut [f32]) {
        self.copy.run(operand, &mut target[..self.copied]);
        let mut done = self.copied;
        while done < target.len() {
            target.copy_within(..done.min(target.len() - done), done);
            done *= 2;
        }
    }
}

impl Chain {
    pub fn new(graph: &Graph, group: &Group, homes: &[Value]) -> Self {
        let (mut spreads, mut spread_len) = (Vec::new(), 0);
        let mut source = |argument: Value, reader: Value| {
            let home = homes[argument.0];
            let Some(operand) = group.sources.iter().position(|&own| own == argument) else {
                return group
                    .steps
                    .iter()
                    .position(|&own| own == home)
                    .map_or(Source::Sums, Source::Register);
            };
            let (own, all) = (graph.ty(argument), graph.ty(reader));
            if own.len() == all.len() {
                return Source::Operand(operand);
            }
            let spread = Spread::new(&own.shape, &all.shape);
            if let Some(tensor) =
                graph.constant(home).filter(|_| spread.period <= MOST_SPREAD_AHEAD)
            {
                let mut elements = Buffer::default();
                spread.fill(bytemuck::cast_slice(tensor.bytes()), elements.room(spread.len));
                return Source::Constant(elements, spread.period);
            }
            let place = spread_len..spread_len + spread.len;
            spread_len = place.end.next_multiple_of(LANES);
            spreads.push((operand, spread, place));
            Source::Spread(spreads.len() - 1)
        };
        let steps = group.steps.iter().map(|&value| {
            let (function, arguments) = step(graph, value).expect("a group has only steps");
            (function, arguments.into_iter().map(|argument| source(argument, value)).collect())
        });
        let steps = steps.collect();
        let len = group.steps.first().map_or(0, |&value| graph.ty(value).len());
        let register_len = STRETCH.min(len.next_multiple_of(LANES));
        Self { level: Level::new(), steps, spreads, spread_len, register_len }
    }

    /// The kernel of a chain that follows no product.
    pub fn kernel(self) -> Kernel {
        kernel(move |operands, result, [scratch, ..]| {
            self.start(operands, scratch).apply(0, &[], bytemuck::cast_slice_mut(result));
        })
    }

    pub fn start<'a>(&'a self, operands: Operands<'a>, scratch: &'a mut Buffer) -> Run<'a> {
        let scratch = scratch.room(self.spread_len + self.steps.len() * self.register_len);
        let (spread, registers) = scratch.split_at_mut(self.spread_len);
        for (operand, how, place) in &self.spreads {
            how.fill(operands.raw(*operand), &mut spread[place.clone()]);
        }
        Run { chain: self, operands, spread, registers }
    }
}

/// One run of a chain.
pub(super) struct Run<'a> {
    chain: &'a Chain,
    operands: Operands<'a>,
    spread: &'a [f32],
    registers: &'a mut [f32],
}

impl Run<'_> {
    /// Computes `result`, which starts at the element `first`, as `sums` does.
    pub fn apply(&mut self, first: usize, sums: &[f32], result: &mut [f32]) {
        if self.chain.steps.is_empty() {
            return result.copy_from_slice(sums);
        }
        dispatch!(self.chain.level, simd => self.apply_with(simd, first, sums, result));
    }

    #[inline(always)]
    fn apply_with<S: Simd>(&mut self, simd: S, first: usize, sums: &[f32], result: &mut [f32]) {
        let Chain { steps, spreads, register_len, .. } = self.chain;
        for (done, result) in (0..).step_by(STRETCH).zip(result.chunks_mut(STRETCH)) {
            let at = first + done;
            for (index, (function, sources)) in steps.iter().enumerate() {
                let (earlier, own) = self.registers.split_at_mut(index * register_len);
                let mut arguments: [&[f32]; 4] = [&[]; 4];
                for (argument, source) in arguments.iter_mut().zip(sources) {
                    *argument = match source {
                        Source::Sums => &sums[done..],
                        Source::Register(step) => &earlier[step * register_len..],
                        Source::Operand(operand) => &self.operands.raw(*operand)[at..],
                        Source::Constant(elements, period) => {
                            &elements.floats()[wrapped(at, *period)..]
                        }
                        Source::Spread(index) => {
                            let (_, spread, place) = &spreads[*index];
                            &self.spread[place.start + wrapped(at, spread.period)..]
                        }
                    };
                }
                let is_last = index + 1 == steps.len();
                let target = if is_last { &mut *result } else { &mut own[..result.len()] };
                function.apply(simd, arguments, target);
            }
        }
    }
}

/// Most periods are powers of two, and a division takes as long as a short step.
#[inline(always)]
fn wrapped(at: usize, period: usize) -> usize {
    if period.is_power_of_two() { at & (period - 1) } else { at % period }
}
