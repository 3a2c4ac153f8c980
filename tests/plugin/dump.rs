//! Adds the texture conversions' shaders to the kernels that `BEVY_INFER_DUMP` collects.

use bevy::{
    prelude::*,
    render::{
        RenderApp,
        render_resource::{CachedPipelineState, PipelineCache, PipelineDescriptor},
    },
    shader::{ShaderCache, ShaderCacheSource},
};
use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::Path,
};
use wgpu::naga::{back::wgsl, valid};

/// Writes each variant that `app` has compiled, with its imports and definitions resolved.
pub fn conversions(app: &App, folder: &Path) {
    let world = app.get_sub_app(RenderApp).map(SubApp::world);
    let Some(pipelines) = world.and_then(World::get_resource::<PipelineCache>) else { return };
    let (features, flags) = (wgpu::Features::empty(), wgpu::DownlevelFlags::all());
    let mut shaders = ShaderCache::new((), features, flags, |(), source, _| Ok(as_wgsl(source)));
    for (id, shader) in app.world().resource::<Assets<Shader>>().iter() {
        shaders.set_shader(id, shader.clone());
    }
    let compiled = pipelines.pipelines().filter(|p| matches!(p.state, CachedPipelineState::Ok(_)));
    for pipeline in compiled {
        let (shader, definitions) = match &pipeline.descriptor {
            PipelineDescriptor::ComputePipelineDescriptor(it) => (&it.shader, &it.shader_defs),
            PipelineDescriptor::RenderPipelineDescriptor(it) => match &it.fragment {
                Some(fragment) => (&fragment.shader, &fragment.shader_defs),
                None => continue,
            },
        };
        if shader.path().is_some_and(|path| path.path().starts_with("bevy_infer")) {
            let source = shaders.get(0, shader.id(), definitions).unwrap();
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&source);
            std::fs::write(folder.join(format!("conversion-{hash:016x}.wgsl")), &*source).unwrap();
        }
    }
}

fn as_wgsl(source: ShaderCacheSource) -> String {
    let ShaderCacheSource::Naga(module) = source else { panic!("Bevy composes to a module") };
    let mut validator =
        valid::Validator::new(valid::ValidationFlags::all(), valid::Capabilities::all());
    let info = validator.validate(&module).unwrap();
    wgsl::write_string(&module, &info, wgsl::WriterFlags::EXPLICIT_TYPES).unwrap()
}
