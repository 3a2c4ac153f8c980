//! Loads `.cube` files as look-up tables.

use crate::{
    InferError, Lut,
    error::{Result, unreadable},
};
use bevy::{
    asset::{AssetLoader, LoadContext, RenderAssetUsages, io::Reader},
    prelude::*,
};
use wgpu::{Extent3d, TextureDimension, TextureFormat};

/// The sizes that the `.cube` format allows.
const SIZES: std::ops::RangeInclusive<u32> = 2..=256;

#[derive(TypePath)]
#[type_path = "bevy_infer"]
pub(crate) struct CubeLoader;

impl AssetLoader for CubeLoader {
    type Asset = Lut;
    type Settings = ();
    type Error = InferError;

    async fn load(
        &self,
        reader: &mut dyn Reader,
        _: &(),
        context: &mut LoadContext<'_>,
    ) -> Result<Lut> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).await.map_err(unreadable)?;
        let Cube { size, domain, colors } =
            Cube::parse(&String::from_utf8_lossy(&bytes)).map_err(InferError::Load)?;
        let image = Image::new(
            Extent3d { width: size, height: size, depth_or_array_layers: size },
            TextureDimension::D3,
            bytemuck::cast_slice(&colors).into(),
            TextureFormat::Rgba32Float,
            RenderAssetUsages::default(),
        );
        Ok(Lut { image: context.add_labeled_asset("image", image), domain })
    }

    fn extensions(&self) -> &[&str] {
        &["cube", "CUBE"]
    }
}

#[derive(Debug, PartialEq)]
struct Cube {
    size: u32,
    domain: [Vec3; 2],
    /// Red changes fastest.
    colors: Vec<Vec4>,
}

impl Cube {
    fn parse(text: &str) -> std::result::Result<Self, String> {
        let mut cube = Self { size: 0, domain: [Vec3::ZERO, Vec3::ONE], colors: Vec::new() };
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            cube.read(line).map_err(|why| format!("line {number}: {why}"))?;
        }
        let (has, needs) = (cube.colors.len(), cube.size.pow(3) as usize);
        if cube.size == 0 {
            Err("there is no LUT_3D_SIZE".into())
        } else if has != needs {
            Err(format!("there are {has} colours, and LUT_3D_SIZE calls for {needs}"))
        } else if !cube.domain[0].cmplt(cube.domain[1]).all() {
            Err("the domain is empty".into())
        } else {
            Ok(cube)
        }
    }

    fn read(&mut self, line: &str) -> std::result::Result<(), String> {
        let words: Vec<_> = line.split('#').next().unwrap_or_default().split_whitespace().collect();
        let color = |words: [&str; 3]| {
            let color = Vec3::from(words.map(|word| word.parse().unwrap_or(f32::NAN)));
            Some(color).filter(|color| color.is_finite()).ok_or("expected finite numbers")
        };
        match words[..] {
            [] | ["TITLE", ..] => {}
            ["LUT_3D_SIZE", size] => {
                let size = size.parse().ok().filter(|size| SIZES.contains(size));
                self.size = size.ok_or(format!("the size must be in {SIZES:?}"))?;
            }
            ["DOMAIN_MIN", r, g, b] => self.domain[0] = color([r, g, b])?,
            ["DOMAIN_MAX", r, g, b] => self.domain[1] = color([r, g, b])?,
            ["LUT_3D_INPUT_RANGE", low, high] => {
                self.domain = [color([low; 3])?, color([high; 3])?]
            }
            ["LUT_1D_SIZE" | "LUT_1D_INPUT_RANGE", ..] => {
                return Err("1D tables are not supported: export a plain 3D one".into());
            }
            [r, g, b] => self.colors.push(color([r, g, b])?.extend(1.0)),
            [word, ..] => {
                let word = word.escape_debug().to_string();
                return Err(format!("cannot read a line that starts with `{word:.40}`"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "LUT_3D_SIZE 2\nDOMAIN_MIN -1 -1 -1\nDOMAIN_MAX 2 2 2\n\
        0 0 0\n1 0 0\n0 1 0\n1 1 0\n0 0 1\n1 0 1\n0 1 1\n1 1 1\n";

    #[test]
    fn the_ways_that_tools_write_a_file_all_read_alike() {
        let plain = Cube::parse(PLAIN).unwrap();
        assert_eq!(plain.domain, [Vec3::NEG_ONE, Vec3::splat(2.0)]);
        assert_eq!(plain.colors[3], Vec4::new(1.0, 1.0, 0.0, 1.0));
        for text in [
            format!("\u{feff}# made by a tool\nTITLE \"Teal #2\"\n\n{PLAIN}").replace('\n', "\r\n"),
            PLAIN.replace('\n', " # note\r").replace(' ', "\t"),
            PLAIN.replace("DOMAIN_MIN -1 -1 -1\nDOMAIN_MAX 2 2 2", "LUT_3D_INPUT_RANGE -1.0 2e0"),
        ] {
            assert_eq!(Cube::parse(&text).unwrap(), plain);
        }
    }

    #[test]
    fn a_bad_file_is_refused_with_its_cause() {
        for (from, to, cause) in [
            ("SIZE 2", "SIZE 99999", "line 1: the size"),
            ("SIZE 2", "SIZE 3", "8 colours"),
            ("LUT_3D_SIZE 2", "", "no LUT_3D_SIZE"),
            ("3D", "1D", "1D tables"),
            ("MAX 2", "MAX -1", "domain is empty"),
            ("1 0 1", "1 nan 1", "line 9: expected finite"),
            ("1 0 1", "LUT_IN_VIDEO_RANGE", "LUT_IN_VIDEO_RANGE"),
        ] {
            let error = Cube::parse(&PLAIN.replace(from, to)).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_damaged_file_is_refused_or_still_a_whole_table() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let mut bytes = PLAIN.as_bytes().to_vec();
            for _ in 0..random.u8(1..4) {
                let at = random.usize(..bytes.len());
                match random.u8(..3) {
                    0 => _ = bytes.remove(at),
                    1 => bytes[at] = random.u8(..),
                    _ => bytes.insert(at, *random.choice(b"0129.e- \n#").unwrap()),
                }
            }
            if let Ok(cube) = Cube::parse(&String::from_utf8_lossy(&bytes)) {
                assert_eq!(cube.colors.len(), cube.size.pow(3) as usize);
                assert!(cube.colors.iter().all(|color| color.is_finite()));
            }
        }
    }
}
