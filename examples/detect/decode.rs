//! Reads boxes from the outputs of YuNet and YOLOX. Both predict one box for each cell of three
//! grids over the picture.

use bevy::prelude::*;
use bevy_infer::Outputs;

/// The pixels from one cell to the next, in each grid.
const STRIDES: [u32; 3] = [8, 16, 32];
/// Of two boxes that share more than this part of their union, only the better is kept.
const MOST_OVERLAP: f32 = 0.45;

pub struct Detection {
    /// In the pixels that the model saw.
    pub rect: Rect,
    pub score: f32,
    /// For YOLOX, the number of a COCO class: 0 is a person.
    pub class: Option<usize>,
}

/// What a model that saw a picture of `size` has found, best first. `None` for a model of
/// another kind.
pub fn detections(outputs: &Outputs, size: UVec2, least_score: f32) -> Option<Vec<Detection>> {
    let mut found = yunet(outputs, size).or_else(|| yolox(outputs, size))?;
    found.retain(|detection| detection.score >= least_score);
    found.sort_by(|a, b| b.score.total_cmp(&a.score));
    let area = |rect: Rect| rect.size().element_product();
    let mut kept = Vec::<Detection>::new();
    for new in found {
        let repeats = |old: &Detection| {
            let shared = area(old.rect.intersect(new.rect));
            old.class == new.class
                && shared > MOST_OVERLAP * (area(old.rect) + area(new.rect) - shared)
        };
        if !kept.iter().any(repeats) {
            kept.push(new);
        }
    }
    Some(kept)
}

fn yunet(outputs: &Outputs, size: UVec2) -> Option<Vec<Detection>> {
    let joined = |name| {
        let grids =
            STRIDES.map(|stride| Some(outputs.get(&format!("{name}_{stride}"))?.to_vec::<f32>()));
        Some(grids.into_iter().collect::<Option<Vec<_>>>()?.concat())
    };
    let (faces, objects, boxes) = (joined("cls")?, joined("obj")?, joined("bbox")?);
    let scores = faces.iter().zip(objects).map(|(face, object)| (face * object).sqrt());
    let found = cells(size).zip(boxes.chunks_exact(4)).zip(scores);
    Some(
        found
            .map(|((cell, row), score)| Detection { rect: cell(row), score, class: None })
            .collect(),
    )
}

/// Each row is a box, the odds that it holds an object, and the odds of each class.
fn yolox(outputs: &Outputs, size: UVec2) -> Option<Vec<Detection>> {
    let (_, tensor) = outputs.iter().next()?;
    let &[1, rows, columns @ (6..)] = tensor.shape() else { return None };
    let values = tensor.as_slice::<f32>().filter(|_| rows == cells(size).count())?;
    let found = cells(size).zip(values.chunks_exact(columns)).map(|(cell, row)| {
        let (class, odds) = row[5..].iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
        Some(Detection { rect: cell(row), score: row[4] * odds, class: Some(class) })
    });
    found.collect()
}

/// For each cell, what turns its row into a box: an offset in cells, and the logarithm of a size.
fn cells(size: UVec2) -> impl Iterator<Item = impl Fn(&[f32]) -> Rect> {
    STRIDES.into_iter().flat_map(move |stride| {
        let grid = size / stride;
        (0..grid.element_product()).map(move |index| {
            let cell = UVec2::new(index % grid.x, index / grid.x).as_vec2();
            move |row: &[f32]| {
                let (centre, size) =
                    (cell + Vec2::from_slice(row), Vec2::from_slice(&row[2..]).exp());
                Rect::from_center_size(centre * stride as f32, size * stride as f32)
            }
        })
    })
}
