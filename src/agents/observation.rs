//! What a policy is asked.

use bevy::prelude::*;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// What an agent senses. Values stay until they are replaced; an agent with none does not decide.
///
/// Either [`set`](Self::set) all inputs at once, or give each by name.
// Small and flat, since a crowd's cost is the memory that it touches.
#[derive(Component, Clone, Debug, Default, PartialEq, Reflect, Serialize, Deserialize)]
#[type_path = "bevy_infer"]
#[reflect(opaque, Component, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub(super) joined: SmallVec<[f32; 8]>,
    pub(super) details: Option<Box<Details>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Details {
    pub named: Vec<Reading>,
    pub mask: Vec<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Reading {
    pub name: String,
    pub kind: Kind,
    pub values: Vec<f32>,
    #[cfg(feature = "render")]
    #[serde(skip)]
    pub images: Vec<Handle<Image>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    #[default]
    Whole,
    Entities,
    Pictures,
}

impl Observation {
    /// Sets all observation inputs that have no picture, joined in the model's order.
    #[inline]
    pub fn set(&mut self, values: &[f32]) {
        if let Some(details) = &mut self.details {
            details.named.retain(|reading| reading.kind == Kind::Pictures);
        }
        if self.joined.len() != values.len() {
            self.joined.resize(values.len(), 0.0);
        }
        self.joined.copy_from_slice(values);
    }

    /// Sets one input.
    pub fn set_input(&mut self, name: &str, values: &[f32]) {
        values.clone_into(&mut self.reading(name, Kind::Whole).values);
    }

    /// Sets an input that lists entities, one after the other. Zeros stand for those left out.
    pub fn set_entities(&mut self, name: &str, values: &[f32]) {
        values.clone_into(&mut self.reading(name, Kind::Entities).values);
    }

    /// Adds `frame` to an input that holds the last `depth` frames, oldest first, with zeros for
    /// those before the first.
    pub fn stack(&mut self, name: &str, frame: &[f32], depth: usize) {
        let values = &mut self.reading(name, Kind::Whole).values;
        if values.len() != frame.len() * depth {
            *values = vec![0.0; frame.len() * depth];
        }
        values.extend_from_slice(frame);
        values.drain(..frame.len());
    }

    /// Feeds an input from an image, such as a camera's target, without leaving the GPU. Each
    /// decision sees it as it is after that frame's cameras have drawn. It is not serialised.
    #[cfg(feature = "render")]
    pub fn set_picture(&mut self, name: &str, image: &Handle<Image>) {
        self.set_pictures(name, std::slice::from_ref(image));
    }

    /// [`Self::set_picture`], for an input that has several pictures' channels one after another.
    #[cfg(feature = "render")]
    pub fn set_pictures(&mut self, name: &str, images: &[Handle<Image>]) {
        images.clone_into(&mut self.reading(name, Kind::Pictures).images);
    }

    /// Says for each discrete action, branch after branch, whether it is allowed. An empty mask
    /// allows all.
    pub fn set_mask(&mut self, allowed: &[bool]) {
        allowed.clone_into(&mut self.details.get_or_insert_default().mask);
    }

    /// Forgets all values, stacked frames, pictures and the mask.
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    #[inline]
    pub(super) fn named(&self) -> &[Reading] {
        self.details.as_ref().map_or(&[], |details| &details.named)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.joined.is_empty() && self.named().is_empty()
    }

    fn reading(&mut self, name: &str, kind: Kind) -> &mut Reading {
        if kind != Kind::Pictures {
            self.joined.clear();
        }
        let named = &mut self.details.get_or_insert_default().named;
        let index = named.iter().position(|own| own.name == name).unwrap_or_else(|| {
            named.push(Reading { name: name.into(), ..default() });
            named.len() - 1
        });
        named[index].kind = kind;
        &mut named[index]
    }
}
