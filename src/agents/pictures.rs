//! Links the pictures of an observation to their places in a policy's row.

use super::{
    Observation,
    observation::Kind,
    policy::{Policy, Sensor},
};
use crate::{
    Channels, DType, Framing, Layout,
    assets::LinkedAssets,
    batch::links::{End, Link},
    error::{Result, refuse},
    picture::{Conventions, Picture},
};
use bevy::math::UVec2;
use bevy_infer_engine::Signature;

impl Policy {
    /// The links of item number `item`, or `None` while an image loads.
    pub fn links(
        &self,
        observation: &Observation,
        item: usize,
        is_on_gpu: bool,
        assets: &LinkedAssets,
    ) -> Result<Option<Vec<Link>>> {
        let (mut links, mut start) = (Vec::new(), 0);
        for sensor in &self.sensors {
            let name = &sensor.port.name;
            let mut named = observation.named().iter();
            if let Some(reading) = named.find(|own| own.name == *name && own.kind == Kind::Pictures)
            {
                if !is_on_gpu {
                    return refuse(format!(
                        "{name:?} is a picture, but the policy runs on the CPU"
                    ));
                }
                let (picture, conventions) = self.picture(sensor, reading.images.len())?;
                for (index, image) in reading.images.iter().enumerate() {
                    if assets.image(image, name)?.is_none() {
                        return Ok(None);
                    }
                    let start = start + index * picture.ty().len();
                    let end = End::Picture {
                        image: image.clone(),
                        picture: picture.clone(),
                        conventions,
                        framing: Framing::Stretch,
                        start,
                    };
                    links.push(Link { item, port: 0, name: name.clone(), end });
                }
            }
            start += sensor.ty.len();
        }
        Ok(Some(links))
    }

    /// One of the `count` pictures that fill `sensor`.
    fn picture(&self, sensor: &Sensor, count: usize) -> Result<(Picture, Conventions)> {
        let Sensor { port, ty, takes_bytes } = sensor;
        let mut shape: Vec<_> = ty.shape.iter().copied().map(Some).collect();
        let channels = shape.iter_mut().rev().nth(2).and_then(Option::as_mut);
        let has_one_channel = channels.is_some_and(|channels| {
            *channels /= count.max(1);
            *channels == 1
        });
        let mut settings = self.model.input_settings(&port.name)?;
        settings.range = settings.range.or(takes_bytes.then_some((0.0, 255.0)));
        if self.layout.is_ml_agents && has_one_channel {
            settings.channels.get_or_insert(Channels::Mean);
        }
        let floats = Signature::new(&port.name, DType::F32, &shape);
        let picture = Picture::input(&floats, &settings, UVec2::ONE)?;
        if picture.ty().len() * count != ty.len() || (count > 1 && picture.layout != Layout::Nchw) {
            return refuse(format!("{port} is not {count} pictures with their channels first"));
        }
        let conventions = picture.conventions(&settings)?;
        Ok((picture, conventions))
    }
}
