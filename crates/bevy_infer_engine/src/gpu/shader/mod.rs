//! Writes the WGSL of one kernel: its template, with generated hooks that read and write tensors.
//!
//! Sizes, offsets and scalar constants are uniforms, so that a shader serves many shapes.

mod arithmetic;
mod direct;
mod index;
mod load;
mod memory;
mod movement;
mod store;
mod templates;

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
    sync::Arc,
};

pub use arithmetic::{Term, wgsl_type};
pub use load::{Body, arguments, parameters};
pub use movement::combiner;

use super::schedule::{Planner, SlotId, region::Region, storage::Storage};
use crate::{Error, Result, Value};

/// The uniform that holds the number of a dispatch's first workgroup.
pub const FIRST_GROUP: usize = 0;

/// For a range of workgroups, the part of each value that they compute or consume.
pub type Reach = Box<dyn Fn(Range<usize>) -> Vec<(Value, Region)>>;

/// A finished shader and what it needs to run.
pub struct Kernel {
    pub label: String,
    pub source: Arc<str>,
    /// Whether the source holds a user's code, and so needs wgpu's checks.
    pub is_untrusted: bool,
    pub uniforms: Vec<u32>,
    pub bindings: Vec<SlotBinding>,
    pub workgroups: usize,
    pub reach: Reach,
}

pub struct SlotBinding {
    pub slot: SlotId,
    pub writable: bool,
    /// Set when the slot exceeds a binding, and so is seen through two.
    pub window: Option<Window>,
}

#[derive(Clone, Copy)]
pub struct Window {
    /// The uniform that holds the index of the first visible item.
    pub base_uniform: usize,
    pub item_bytes: u64,
}

/// Plain WGSL that hooks may call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Library {
    Float,
    Integer,
    Moments,
}

pub struct Shader<'p, 'a> {
    pub planner: &'p mut Planner<'a>,
    bindings: Vec<SlotBinding>,
    uniforms: Vec<u32>,
    /// The words of all constant tensors that hooks read.
    constants: Vec<u32>,
    libraries: BTreeSet<Library>,
    /// Bindings and functions so far.
    declarations: String,
    /// The function that computes a value in quads along an axis, or one element of it.
    functions: HashMap<(Value, Option<usize>), String>,
    names: usize,
    /// What the kernel will have left in memory.
    results: Vec<(Value, Storage)>,
    narrows: bool,
    /// Set by a kernel whose threads read neighbouring quads together: two of f16 are then one load.
    pub reads_pairs_of_quads: bool,
}

impl<'p, 'a> Shader<'p, 'a> {
    pub fn new(planner: &'p mut Planner<'a>) -> Self {
        Self {
            planner,
            bindings: Vec::new(),
            uniforms: vec![0; FIRST_GROUP + 1],
            constants: Vec::new(),
            libraries: BTreeSet::new(),
            declarations: String::new(),
            functions: HashMap::new(),
            names: 0,
            results: Vec::new(),
            narrows: false,
            reads_pairs_of_quads: false,
        }
    }

    /// A `u32` expression for a number that may differ between uses of the shader.
    pub fn size(&mut self, number: usize) -> String {
        self.word(number as u32)
    }

    /// An `i32` expression, as [`Self::size`].
    pub fn offset(&mut self, number: isize) -> String {
        format!("bitcast<i32>({})", self.word(number as u32))
    }

    /// An `f32` expression, as [`Self::size`]. Unlike a literal, it may be infinite or NaN.
    pub fn float(&mut self, number: f32) -> String {
        format!("bitcast<f32>({})", self.word(number.to_bits()))
    }

    fn word(&mut self, word: u32) -> String {
        self.uniforms.push(word);
        uniform(self.uniforms.len() - 1)
    }

    /// A name that depends only on the order of calls, so that like kernels get equal text.
    pub fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    pub fn require(&mut self, library: Library) {
        self.libraries.insert(library);
    }

    pub fn declare(&mut self, declaration: &str) {
        self.declarations += declaration;
        self.declarations += "\n";
    }

    /// Lets the kernel call `narrow`, which packs a quad to f16 and watches for overflow.
    pub fn require_narrowing(&mut self) {
        if !std::mem::replace(&mut self.narrows, true) {
            let flag = self.bind(self.planner.overflow, "u32", true);
            self.declare(&include_str!("narrow.wgsl").replace("overflow_flag", &flag));
        }
    }

    /// Renders a template that defines `run(group, thread)` or, with subgroups, `run(group,
    /// thread, subgroup)`, and completes the shader around it.
    pub fn finish(mut self, launch: Launch, context: minijinja::Value) -> Result<Kernel> {
        let kernel = templates::render(launch.template, context)?;
        if !self.constants.is_empty() {
            self.constants.resize(self.constants.len().next_multiple_of(4), 0);
            let slot = self.planner.add_constant(bytemuck::cast_slice(&self.constants));
            self.bind_as("constants", slot, "vec4<u32>", false);
        }
        self.check_bindings()?;
        self.uniforms.resize(self.uniforms.len().next_multiple_of(4), 0);

        let mut libraries = String::new();
        for library in &self.libraries {
            libraries += match library {
                Library::Float => include_str!("float.wgsl"),
                Library::Integer => include_str!("integer.wgsl"),
                Library::Moments => include_str!("moments.wgsl"),
            };
        }
        let frame = minijinja::context! {
            uniform_count => self.uniforms.len() / 4,
            first_group => uniform(FIRST_GROUP),
            threads => launch.threads,
            matrices => launch.matrices,
            narrows => self.narrows,
            declarations => self.declarations,
            libraries,
            kernel,
        };
        self.planner.stored.extend(self.results);
        Ok(Kernel {
            label: launch.label,
            source: templates::render("frame", frame)?.into(),
            is_untrusted: false,
            uniforms: self.uniforms,
            bindings: self.bindings,
            workgroups: launch.workgroups,
            reach: launch.reach,
        })
    }

    fn check_bindings(&self) -> Result<()> {
        let target = self.planner.target;
        let most = target.limits.max_storage_buffers_per_shader_stage as usize;
        let needed = self.binding_count();
        if needed > most {
            return Err(Error::Limit(format!(
                "a kernel needs {needed} buffers, of {most} allowed"
            )));
        }
        let mut whole = self.bindings.iter().filter(|binding| binding.window.is_none());
        match whole.find(|binding| self.is_segmented(binding.slot)) {
            Some(binding) => Err(Error::Limit(format!(
                "weights of {} bytes exceed the device's {} a binding",
                self.planner.slots[binding.slot.0].bytes,
                target.binding_bytes()
            ))),
            None => Ok(()),
        }
    }
}

/// How a kernel is started.
pub struct Launch {
    pub template: &'static str,
    pub label: String,
    pub threads: usize,
    pub workgroups: usize,
    pub reach: Reach,
    pub matrices: bool,
}

impl Launch {
    pub fn new(
        template: &'static str,
        label: String,
        threads: usize,
        workgroups: usize,
        reach: Reach,
    ) -> Self {
        Self { template, label, threads, workgroups, reach, matrices: false }
    }
}

fn uniform(index: usize) -> String {
    format!("uniforms[{}][{}]", index / 4, index % 4)
}

/// Appends a formatted line to a `String`.
macro_rules! push_line {
    ($text:expr, $($format:tt)*) => {{
        $text.push_str(&format!($($format)*));
        $text.push('\n');
    }};
}
pub(super) use push_line;
