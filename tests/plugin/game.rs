//! A headless app, with shorthands for what the tests do to it.

use crate::{common, models::Onnx};
use bevy::{
    app::PluginGroupBuilder,
    asset::RenderAssetUsages,
    ecs::component::Mutable,
    image::ToExtents,
    log::LogPlugin,
    prelude::*,
    render::{
        RenderApp,
        render_resource::{PipelineCache, TextureDimension, TextureFormat},
        renderer::RenderInstance,
    },
};
use bevy_infer::{
    Bindings, InferPlugin, Inference, Input, ModelSettings, Network, NeuralModel, Output, Outputs,
    RunningProgram, Tensor, TensorToTexture, TextureToTensor, engine,
};
use image::RgbaImage;
use std::{path::Path, time::Duration};

#[derive(Deref, DerefMut)]
pub struct Game(App);

impl Drop for Game {
    fn drop(&mut self) {
        if let Some(folder) = std::env::var_os("BEVY_INFER_DUMP") {
            crate::dump::conversions(self, folder.as_ref());
        }
    }
}

impl Game {
    pub fn new() -> Self {
        Self::with(Path::new("assets"), InferPlugin::default())
    }

    pub fn with(assets: &Path, plugin: InferPlugin) -> Self {
        Self::start(assets, plugin, false)
    }

    /// A game that reloads assets when their files change.
    pub fn watching(assets: &Path) -> Self {
        Self::start(assets, default(), true)
    }

    fn start(assets: &Path, plugin: InferPlugin, watch: bool) -> Self {
        let assets = AssetPlugin {
            file_path: assets.to_str().unwrap().into(),
            watch_for_changes_override: Some(watch),
            ..default()
        };
        Self::of_plugins(common::headless_plugins().set(assets), plugin)
    }

    pub fn of_plugins(plugins: PluginGroupBuilder, plugin: InferPlugin) -> Self {
        let mut app = App::new();
        app.add_plugins((plugins.disable::<LogPlugin>(), plugin));
        app.add_systems(Update, |time: Res<Time<Real>>| {
            assert!(time.elapsed() < Duration::from_secs(600), "the test hangs");
        });
        app.finish();
        app.cleanup();
        Self(app)
    }

    pub fn frames(&mut self, count: usize) {
        for _ in 0..count {
            common::frame(self).unwrap();
        }
    }

    pub fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        while !done(self) {
            self.frames(1);
        }
    }

    /// Runs until the engine has started and no shader is still loading, both of which take
    /// other threads an unknown number of frames.
    pub fn settle(&mut self) {
        let mut quiet_frames = 0;
        while quiet_frames < 4 {
            self.frames(1);
            let pipelines = self.sub_app(RenderApp).world().resource::<PipelineCache>();
            let started = self.world().resource::<Inference>().tier().is_some();
            let is_quiet = started && pipelines.waiting_pipelines().next().is_none();
            quiet_frames = if is_quiet { quiet_frames + 1 } else { 0 };
        }
    }

    #[track_caller]
    pub fn ready(&mut self, entity: Entity) -> RunningProgram {
        common::run_until_ready(self, entity).unwrap();
        self.get::<RunningProgram>(entity).clone()
    }

    /// Checks that the entity's network fails, with all of `words` in its message.
    #[track_caller]
    pub fn fails(&mut self, entity: Entity, words: &[&str]) {
        let message = common::run_until_ready(self, entity).unwrap_err().to_string();
        assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks {words:?}");
        self.frames(1);
    }

    /// How many buffers, bind groups and query sets the app holds, once it has come to rest.
    pub fn gpu_objects(&mut self) -> [usize; 3] {
        self.frames(8);
        let instance = self.sub_app(RenderApp).world().resource::<RenderInstance>();
        let hub = instance.generate_report().unwrap().hub;
        [hub.buffers, hub.bind_groups, hub.query_sets].map(|report| report.num_kept_from_user)
    }

    pub fn spawn(&mut self, bundle: impl Bundle) -> Entity {
        self.world_mut().spawn(bundle).id()
    }

    #[track_caller]
    pub fn get<C: Component>(&self, entity: Entity) -> &C {
        self.world().get(entity).unwrap()
    }

    pub fn edit<C: Component<Mutability = Mutable>>(&mut self, entity: Entity) -> Mut<'_, C> {
        self.world_mut().get_mut(entity).unwrap()
    }

    pub fn add<A: Asset>(&mut self, asset: A) -> Handle<A> {
        self.world_mut().add_asset(asset)
    }

    pub fn replace<A: Asset>(&mut self, handle: &Handle<A>, asset: A) {
        self.world_mut().resource_mut::<Assets<A>>().insert(handle, asset).unwrap();
    }

    pub fn model(&mut self, onnx: &Onnx) -> Handle<NeuralModel> {
        self.model_with(onnx, default())
    }

    pub fn model_with(&mut self, onnx: &Onnx, settings: ModelSettings) -> Handle<NeuralModel> {
        self.add(NeuralModel::new(onnx.model(), settings).unwrap())
    }

    pub fn built(&mut self, model: engine::Model) -> Handle<NeuralModel> {
        self.add(NeuralModel::new(model, default()).unwrap())
    }

    pub fn insert(&mut self, entity: Entity, bundle: impl Bundle) {
        self.world_mut().entity_mut(entity).insert(bundle);
    }

    pub fn texture(
        &mut self,
        size: [u32; 2],
        format: TextureFormat,
        bytes: &[u8],
    ) -> Handle<Image> {
        let (size, usage) = (UVec2::from(size).to_extents(), RenderAssetUsages::default());
        self.add(Image::new(size, TextureDimension::D2, bytes.into(), format, usage))
    }

    pub fn picture(&mut self, picture: &RgbaImage) -> Handle<Image> {
        self.texture(picture.dimensions().into(), TextureFormat::Rgba8UnormSrgb, picture)
    }

    pub fn target(&mut self, size: [u32; 2]) -> Handle<Image> {
        self.add(common::target_image(size.into(), TextureFormat::Rgba8UnormSrgb))
    }

    pub fn bytes(&self, image: &Handle<Image>) -> Vec<u8> {
        common::read_back(self, image).unwrap()
    }

    pub fn pixels(&self, image: &Handle<Image>) -> RgbaImage {
        let size = self.world().resource::<Assets<Image>>().get(image).unwrap().size();
        RgbaImage::from_vec(size.x, size.y, self.bytes(image)).unwrap()
    }

    /// Spawns a network from `picture` to a new target of the same size.
    pub fn filter(
        &mut self,
        model: Handle<NeuralModel>,
        picture: &RgbaImage,
    ) -> (Entity, Handle<Image>) {
        let (source, target) = (self.picture(picture), self.target(picture.dimensions().into()));
        (self.connect(model, &source, &target), target)
    }

    pub fn connect(
        &mut self,
        model: Handle<NeuralModel>,
        source: &Handle<Image>,
        target: &Handle<Image>,
    ) -> Entity {
        let ends = (TextureToTensor::new(source.clone()), TensorToTexture::new(target.clone()));
        self.spawn((Network::new(model), ends))
    }

    /// The output "y" of `model` on `source`.
    pub fn tensor(&mut self, model: Handle<NeuralModel>, source: impl Into<Input>) -> Tensor {
        let bindings = Bindings::default().with_input("x", source).with_output("y", Output::Tensor);
        let entity = self.spawn((Network::new(model), bindings));
        self.ready(entity);
        let tensor = self.get::<Outputs>(entity).get("y").unwrap().clone();
        self.world_mut().despawn(entity);
        tensor
    }
}
