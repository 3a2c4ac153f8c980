//! Shares buffers among tensors whose lives do not overlap. It is a pool and not one arena, since
//! wgpu lets no dispatch bind a buffer both read-only and writable.

use std::{collections::BTreeMap, ops::Range};

use super::Buffer;
use crate::{
    Error, Result,
    gpu::{
        schedule::{Slot, SlotId, SlotKind},
        shader::Kernel,
        target::{ITEM_BYTES, Target},
    },
};

pub struct Pool {
    pub buffers: Vec<Buffer>,
    /// For each slot, the buffer and the bytes of it that each segment takes.
    segments: Vec<Vec<(usize, Range<u64>)>>,
}

impl Pool {
    pub fn new(slots: &[Slot], kernels: &[Kernel], target: &Target) -> Result<Self> {
        let mut lives: Vec<Option<Range<usize>>> = vec![None; slots.len()];
        for (time, kernel) in kernels.iter().enumerate() {
            for binding in &kernel.bindings {
                lives[binding.slot.0].get_or_insert(time..time).end = time + 1;
            }
        }

        let mut pool = Self { buffers: Vec::new(), segments: vec![Vec::new(); slots.len()] };
        let mut pieces = Vec::new();
        for (index, slot) in slots.iter().enumerate() {
            let bytes = slot.bytes.max(1).next_multiple_of(ITEM_BYTES);
            let ranges = segment_ranges(bytes, target);
            let constant = match &slot.kind {
                SlotKind::Temporary => {
                    for (segment, range) in ranges.enumerate() {
                        pieces.push((range.end - range.start, index, segment));
                        pool.segments[index].push((0, range));
                    }
                    continue;
                }
                SlotKind::Exposed => None,
                SlotKind::Constant(data) => Some(data.clone()),
            };
            let most = target.limits.max_buffer_size;
            if bytes > most {
                return Err(Error::Limit(format!(
                    "an input, output or weight of {bytes} bytes exceeds the device's {most} a buffer"
                )));
            }
            pool.segments[index] = ranges.map(|range| (pool.buffers.len(), range)).collect();
            pool.buffers.push(Buffer { bytes, constant });
        }

        // Largest first, so that every earlier buffer is large enough.
        pieces.sort_by_key(|&(bytes, ..)| std::cmp::Reverse(bytes));
        let first_shared = pool.buffers.len();
        // For each shared buffer, the end of each life in it by its start.
        let mut bookings: Vec<BTreeMap<usize, usize>> = Vec::new();
        for (bytes, index, segment) in pieces {
            let life = lives[index].clone().unwrap_or(0..1);
            let is_free = |booked: &BTreeMap<usize, usize>| {
                booked.range(..life.end).next_back().is_none_or(|(_, &end)| end <= life.start)
            };
            let shared = bookings.iter().position(is_free).unwrap_or_else(|| {
                pool.buffers.push(Buffer { bytes, constant: None });
                bookings.push(BTreeMap::new());
                bookings.len() - 1
            });
            bookings[shared].insert(life.start, life.end);
            pool.segments[index][segment] = (first_shared + shared, 0..bytes);
        }
        Ok(pool)
    }

    /// The buffer of a slot that is not temporary.
    pub fn buffer(&self, slot: SlotId) -> usize {
        self.segments[slot.0][0].0
    }

    pub fn segments(&self, slot: SlotId) -> &[(usize, Range<u64>)] {
        &self.segments[slot.0]
    }
}

fn segment_ranges(bytes: u64, target: &Target) -> impl Iterator<Item = Range<u64>> + use<> {
    let step = if target.is_segmented(bytes) { target.segment_bytes() } else { bytes };
    (0..bytes.div_ceil(step)).map(move |index| index * step..bytes.min((index + 1) * step))
}
