//! Changing and removing things while work is in flight.

use crate::{
    game::Game,
    models,
    pictures::{assert_within, noise},
};
use bevy::prelude::*;
use bevy_infer::*;

#[test]
fn churn_with_work_in_flight_leaves_nothing_behind() {
    let mut game = Game::new();
    let picture = noise(23, 17);
    let (source, target) = (game.picture(&picture), game.target([23, 17]));
    game.settle();
    let before = game.gpu_objects();

    let mut random = fastrand::Rng::with_seed(11);
    let (model, policy) = (game.model(&models::magnify(1.0)), game.model(&models::double()));
    let mut network = game.connect(model.clone(), &source, &target);
    let mut requests = Vec::new();
    game.ready(network);
    for _ in 0..400 {
        match random.u8(..16) {
            0 => game.replace(
                &model,
                NeuralModel::new(models::magnify(4.0).model(), default()).unwrap(),
            ),
            1 => {
                game.world_mut().despawn(network);
                network = game.connect(model.clone(), &source, &target);
            }
            2 | 3 => {
                game.edit::<TextureToTensor>(network).resolution =
                    Resolution::Height(random.u32(1..40))
            }
            4 => {
                let cadences = [default(), Cadence::Steps(2), Cadence::Budget(default())];
                game.world_mut().entity_mut(network).insert(random.choice(cadences).unwrap());
            }
            5..8 => {
                let rows = random.usize(1..20);
                let input = Tensor::new([rows, 3], vec![1.0_f32; rows * 3]).unwrap();
                let mut inference = game.world_mut().resource_mut::<Inference>();
                requests.push((rows, inference.submit(&policy, [("x", input)])));
            }
            _ => {}
        }
        // Unlike `frames`, this does not wait for the GPU.
        game.update();
    }

    game.edit::<TextureToTensor>(network).resolution = Resolution::Full;
    game.world_mut().entity_mut(network).remove::<Cadence>();
    game.ready(network);
    assert_within(1, &game.pixels(&target), &picture);
    for (rows, request) in requests {
        game.run_until(|_| request.poll().is_some());
        let outputs = request.poll().unwrap().as_ref().unwrap();
        assert_eq!(outputs.get("y").unwrap().to_vec::<f32>(), vec![2.0; rows * 3]);
    }

    game.world_mut().despawn(network);
    drop((model, policy));
    // A build that was abandoned holds its buffers until its task ends.
    game.run_until(|game| game.gpu_objects() == before);
}
