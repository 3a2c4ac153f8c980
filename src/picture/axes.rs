//! Tells which axes of a shape are a picture's channels, rows and columns.

use crate::Layout;
use std::cmp::Ordering;

/// A shape, read as that of a picture.
pub(super) struct Axes {
    pub layout: Layout,
    pub batch: Option<usize>,
    pub depth: Option<usize>,
    pub rows: Option<usize>,
    pub columns: Option<usize>,
}

impl Axes {
    /// `depth` is the number of channels, where that is known and may be above 4.
    pub fn of(
        dims: &[Option<usize>],
        stated: Option<Layout>,
        likely: Layout,
        depth: Option<usize>,
    ) -> Result<Self, String> {
        let (batch, [a, b, c]) = match *dims {
            // A single row is a batch of one: a classifier's scores, say.
            [rows, columns] if rows != Some(1) => {
                let (batch, depth) = (Some(1), Some(1));
                return Ok(Self { layout: Layout::Nchw, batch, depth, rows, columns });
            }
            [a, b, c] => (Some(1), [a, b, c]),
            [batch, a, b, c] => (batch, [a, b, c]),
            _ => return Err("it must have rows and columns".into()),
        };
        // Beside a free axis, a fixed one is more likely the channels than a side.
        let likelihood = |dim: Option<usize>| {
            let fits = if depth.is_some() { dim == depth } else { matches!(dim, Some(1..=4)) };
            (fits, dim.is_some() && b.is_none())
        };
        let layout = stated.unwrap_or(match likelihood(a).cmp(&likelihood(c)) {
            Ordering::Greater => Layout::Nchw,
            Ordering::Less => Layout::Nhwc,
            Ordering::Equal => likely,
        });
        Ok(match layout {
            Layout::Nchw => Self { layout, batch, depth: a, rows: b, columns: c },
            Layout::Nhwc => Self { layout, batch, depth: c, rows: a, columns: b },
        })
    }
}
