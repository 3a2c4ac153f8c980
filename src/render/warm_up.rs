//! Builds the program of each [`WarmUp`], for the sake of its kernels.

use super::{
    build::{Build, Compiler},
    convert::Converter,
    job::{JobFilter, connect},
    recipe::{InputShape, OutputUse, Recipe},
};
use crate::{
    ColorSpace, CompileThreads, InferError, Inference, NetworkState, NeuralModel, Progress, Tensor,
    WarmUp,
    assets::Models,
    error::{Result, refuse},
    picture::Picture,
};
use bevy::{ecs::entity::EntityHashMap, prelude::*, render::render_resource::TextureFormat};
use bevy_infer_engine::{Dim, Signature, TensorType};

pub(super) fn advance(
    mut entities: Query<(Entity, Ref<WarmUp>, &mut NetworkState)>,
    running: Query<(), JobFilter>,
    mut builds: Local<EntityHashMap<Build<Result<()>>>>,
    (inference, threads): (Res<Inference>, Res<CompileThreads>),
    models: Models,
    mut commands: Commands,
) {
    builds.retain(|&entity, _| entities.get(entity).is_ok_and(|(_, asked, _)| !asked.is_changed()));
    for (entity, warm_up, mut state) in &mut entities {
        let is_settled = matches!(*state, NetworkState::Ready | NetworkState::Failed(_));
        if running.contains(entity) || is_settled && !warm_up.is_changed() {
            continue;
        }
        let mut step = || {
            if !builds.contains_key(&entity) {
                let (Some(gpu), Some(model)) = (inference.gpu()?, models.get(&warm_up.model)?)
                else {
                    return Ok((NetworkState::Loading, 0.0));
                };
                let recipe = recipe(model, &warm_up)?;
                let build = |compiler| async move { recipe.build(&compiler, None).await.map(drop) };
                builds.insert(entity, Build::start(&Compiler::new(gpu, *threads), build));
            }
            match builds.get_mut(&entity).and_then(Build::poll) {
                None => Ok((NetworkState::Compiling, builds[&entity].progress())),
                Some(result) => {
                    builds.remove(&entity);
                    result.map(|()| (NetworkState::Ready, 1.0))
                }
            }
        };
        let (reached, progress) = step().unwrap_or_else(|error: InferError| {
            error!("The warm-up on entity {entity} has failed: {error}");
            (NetworkState::Failed(error), 0.0)
        });
        *state = reached;
        commands.entity(entity).try_insert(Progress(progress));
    }
}

/// Has the conversions of plain and HDR cameras compile.
pub(super) fn compile_conversions(converter: &mut Converter) {
    for format in [TextureFormat::Rgba8UnormSrgb, TextureFormat::Rgba16Float] {
        converter.warm_up(format, true);
    }
}

#[derive(Clone)]
enum Given<'a> {
    Shape(&'a [usize]),
    Picture(UVec2),
}

/// The recipe that an effect or a network of these shapes will have.
fn recipe(model: &NeuralModel, warm_up: &WarmUp) -> Result<Recipe> {
    let (mut recipe, onnx) = (Recipe::new(model), model.onnx());
    let shapes = warm_up.shapes.iter().map(|(name, shape)| (name, Given::Shape(shape)));
    let inputs = connect(onnx.inputs(), shapes, warm_up.picture.map(Given::Picture), "input")?;
    for (given, port) in inputs.into_iter().zip(onnx.inputs()) {
        let ty = TensorType::new(
            port.dtype,
            match given {
                Some(Given::Picture(size)) => {
                    let settings = model.input_settings(&port.name)?;
                    let picture = Picture::input(port, &settings, size)?;
                    let conventions = picture.conventions(&settings)?;
                    recipe.inputs.push(InputShape::Picture(picture, conventions));
                    continue;
                }
                Some(Given::Shape(shape)) => shape.to_vec(),
                None => fixed_shape(port)?,
            },
        );
        ty.check_size()?;
        // Beside a picture, with values, so that its precision is probed as an effect's will be.
        recipe.inputs.push(match warm_up.picture {
            Some(_) => {
                InputShape::Tensor(Tensor::new(&*ty.shape, vec![false; ty.len()])?.cast(ty.dtype))
            }
            None => InputShape::Buffer(ty),
        });
    }
    let drawn = connect(onnx.outputs(), std::iter::empty(), warm_up.picture, "output")?;
    for (drawn, Signature { name, .. }) in drawn.iter().zip(onnx.outputs()) {
        if drawn.is_some() || warm_up.picture.is_none() {
            let is_drawn = drawn.is_some();
            let is_data =
                !is_drawn || model.output_settings(name)?.color_space == Some(ColorSpace::Linear);
            recipe.outputs.push(OutputUse {
                name: name.clone(),
                is_drawn,
                is_read_back: false,
                is_data,
            });
        }
    }
    Ok(recipe)
}

fn fixed_shape(port: &Signature) -> Result<Vec<usize>> {
    match port.dims.as_ref().and_then(|dims| dims.iter().map(Dim::fixed).collect()) {
        Some(shape) => Ok(shape),
        None => refuse(format!("the model leaves the shape of {port} open: give it to the WarmUp")),
    }
}
