//! A camera with something to look at.

use crate::{common::target_image, game::Game, models, pictures::inverted};
use bevy::{
    camera::RenderTarget, core_pipeline::tonemapping::DebandDither, prelude::*,
    render::render_resource::TextureFormat,
};
use bevy_infer::*;
use image::RgbaImage;

pub const SIZE: [u32; 2] = [75, 51];

/// A lit, tilted box and a sprite, off centre on a flat sky, and a camera that sees one of them.
pub struct Scene {
    pub game: Game,
    pub camera: Entity,
    pub target: Handle<Image>,
    pub plain: RgbaImage,
}

impl Scene {
    pub fn new(camera: impl Bundle) -> Self {
        Self::within(Game::new(), camera)
    }

    pub fn within(mut game: Game, camera: impl Bundle) -> Self {
        game.insert_resource(ClearColor(Color::srgb(0.3, 0.55, 0.9)));
        let mesh = Mesh3d(game.add(Cuboid::default().into()));
        let material = MeshMaterial3d(game.add(StandardMaterial::from(Color::srgb(0.9, 0.4, 0.1))));
        let tilt = Quat::from_euler(EulerRot::XYZ, 0.5, 0.6, 0.2);
        game.spawn((mesh, material, Transform::from_xyz(0.4, 0.3, -3.0).with_rotation(tilt)));
        game.spawn(DirectionalLight { illuminance: 3000.0, ..default() });
        let sprite = Sprite::from_color(Color::srgb(0.9, 0.4, 0.1), Vec2::splat(20.0));
        game.spawn((sprite, Transform::from_xyz(9.0, 7.0, 0.0)));

        let target = game.target(SIZE);
        let camera =
            game.spawn((camera, RenderTarget::from(target.clone()), DebandDither::Disabled));
        game.settle();
        let plain = game.pixels(&target);
        let is_orange = |pixel: &image::Rgba<u8>| pixel[0] > pixel[2].saturating_add(30);
        assert!(plain.pixels().any(is_orange), "the scene is empty");
        Self { game, camera, target, plain }
    }

    pub fn apply(&mut self, effect: NeuralEffect) -> RunningProgram {
        self.game.world_mut().entity_mut(self.camera).insert(effect);
        self.game.ready(self.camera)
    }

    pub fn invert(&mut self) -> RunningProgram {
        let model = self.game.model(&models::invert());
        self.apply(NeuralEffect::new(model))
    }

    /// Adds to the camera.
    pub fn insert(&mut self, bundle: impl Bundle) {
        self.game.world_mut().entity_mut(self.camera).insert(bundle);
    }

    pub fn resize(&mut self, size: [u32; 2]) {
        self.game.replace(&self.target, target_image(size.into(), TextureFormat::Rgba8UnormSrgb));
    }

    pub fn effect(&mut self) -> Mut<'_, NeuralEffect> {
        self.game.edit(self.camera)
    }

    pub fn pixels(&self) -> RgbaImage {
        self.game.pixels(&self.target)
    }

    pub fn next_frame(&mut self) -> RgbaImage {
        self.game.frames(1);
        self.pixels()
    }

    /// The plain frame, inverted where `styled` says so.
    pub fn inverted_where(&self, styled: impl Fn(u32, u32) -> bool) -> RgbaImage {
        let inverted = inverted(&self.plain);
        let pixel = |x, y| if styled(x, y) { inverted[(x, y)] } else { self.plain[(x, y)] };
        RgbaImage::from_fn(SIZE[0], SIZE[1], pixel)
    }
}
