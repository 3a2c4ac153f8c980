//! WGSL that binds, reads and writes tensors in memory.

use super::{
    Body, Shader, SlotBinding, Term, Window,
    arithmetic::{quad, wgsl_type},
    push_line, uniform,
};
use crate::{
    DType, Tensor, TensorType,
    gpu::{
        schedule::{
            SlotId,
            storage::{Layout, Storage, Walk},
        },
        words,
    },
    graph::strides,
};

impl Shader<'_, '_> {
    /// Binds a slot as an array of `item`, and gives the array's name.
    pub fn bind(&mut self, slot: SlotId, item: &str, writable: bool) -> String {
        let name = self.name("buffer");
        self.bind_as(&name, slot, item, writable);
        name
    }

    pub fn bind_as(&mut self, name: &str, slot: SlotId, item: &str, writable: bool) {
        self.declare_array(name, self.binding_count(), item, writable);
        self.bindings.push(SlotBinding { slot, writable, window: None });
    }

    fn declare_array(&mut self, name: &str, index: usize, item: &str, writable: bool) {
        let (binding, access) = (index + 1, if writable { "read_write" } else { "read" });
        self.declare(&format!(
            "@group(0) @binding({binding}) var<storage, {access}> {name}: array<{item}>;"
        ));
    }

    pub(super) fn binding_count(&self) -> usize {
        self.bindings.iter().map(|binding| 1 + usize::from(binding.window.is_some())).sum()
    }

    pub(super) fn is_segmented(&self, slot: SlotId) -> bool {
        self.planner.target.is_segmented(self.planner.slots[slot.0].bytes)
    }

    /// Binds a tensor if need be, and gives the suffix of its `get` and `set` functions.
    fn access(&mut self, storage: Storage, ty: &TensorType, writable: bool) -> usize {
        let (dtype, in_pairs) = (ty.dtype, !writable && self.is_read_in_pairs(storage, ty));
        if let Some(known) = self.bindings.iter().position(|bound| bound.slot == storage.slot) {
            return known;
        }
        let item = match storage.layout {
            _ if in_pairs => "vec4<u32>".into(),
            Layout::Quads { half: true, .. } => "vec2<u32>".into(),
            layout => wgsl_type(dtype, layout != Layout::Dense),
        };
        let id = self.bindings.len();
        let (mut get, mut set) =
            (format!("return tensor{id}[i];"), format!("tensor{id}[i] = item;"));
        self.bind_as(&format!("tensor{id}"), storage.slot, &item, writable);
        if self.is_segmented(storage.slot) {
            self.declare_array(&format!("upper{id}"), self.binding_count(), &item, writable);
            let item_bytes = storage.layout.item_bytes(dtype) << u32::from(in_pairs);
            let window = Window { base_uniform: self.uniforms.len(), item_bytes };
            self.uniforms.push(0);
            self.bindings[id].window = Some(window);
            // Reads whose results are dropped may fall outside the window, hence the clamp.
            let len = self.planner.target.segment_bytes() / item_bytes;
            let start = format!("let j = i - {}; if j < {len}u", uniform(window.base_uniform));
            let upper = format!("upper{id}[min(j - {len}u, arrayLength(&upper{id}) - 1u)]");
            get = format!("{start} {{ return tensor{id}[j]; }} return {upper};");
            set = format!("{start} {{ tensor{id}[j] = item; }} else {{ {upper} = item; }}");
        }
        self.declare(&format!("fn get{id}(i: u32) -> {item} {{ {get} }}"));
        if writable {
            self.declare(&format!("fn set{id}(i: u32, item: {item}) {{ {set} }}"));
        }
        id
    }

    fn is_read_in_pairs(&self, storage: Storage, ty: &TensorType) -> bool {
        let Layout::Quads { lane, half: true } = storage.layout else { return false };
        self.reads_pairs_of_quads && ty.shape[lane].div_ceil(4).is_multiple_of(2)
    }

    /// Reads the quad at `coordinates` in the layout's lane axis, or else one element.
    pub fn read(
        &mut self,
        body: &mut Body,
        storage: Storage,
        ty: &TensorType,
        at: &[String],
    ) -> Term {
        let id = self.access(storage, ty, false);
        let mut walk = Walk::new(&ty.shape, storage.layout.lane());
        let item = if let Some(lane) = walk.lane.filter(|_| self.is_read_in_pairs(storage, ty)) {
            let mut halved = at.to_vec();
            // Clearing the bit first lets the compiler see that both quads have one address.
            halved[lane] = format!("((({0}) ^ (({0}) & 4u)) >> 1u)", at[lane]);
            walk.axes.last_mut().expect("the lane axis comes last").1 /= 2;
            let step = self.step_of(&halved, &walk);
            let pair = body.bind(self, &format!("get{id}({step})"));
            format!("select({pair}.xy, {pair}.zw, (({}) & 4u) != 0u)", at[lane])
        } else {
            format!("get{id}({})", self.step_of(at, &walk))
        };
        let item = body.bind(self, &item);
        match storage.layout {
            Layout::Dense => Term::Scalar(item),
            Layout::Quads { half: false, .. } => Term::Quad(item),
            Layout::Quads { half: true, .. } => {
                let wide = format!("vec4(unpack2x16float({item}.x), unpack2x16float({item}.y))");
                Term::Quad(body.bind(self, &wide))
            }
        }
    }

    /// Writes one item of the layout: a quad, or one element of a dense tensor.
    pub fn write(
        &mut self,
        body: &mut Body,
        storage: Storage,
        ty: &TensorType,
        at: &[String],
        term: &Term,
    ) {
        let id = self.access(storage, ty, true);
        let step = self.step_of(at, &Walk::new(&ty.shape, storage.layout.lane()));
        let mut item = term.expression(ty.dtype, storage.layout != Layout::Dense);
        if let Layout::Quads { lane, half: true } = storage.layout {
            self.require_narrowing();
            // Spare lanes may hold anything, which must not count as an overflow.
            item = format!("narrow({})", self.zero_spare_lanes(&item, &at[lane], ty.shape[lane]));
        }
        push_line!(body.text, "set{id}({step}, {item});");
    }

    /// A float quad with zeros in the lanes from `extent` on.
    pub fn zero_spare_lanes(&mut self, quad: &str, first: &str, extent: usize) -> String {
        if extent.is_multiple_of(4) {
            return quad.to_owned();
        }
        let inside = format!("{first} + vec4(0u, 1u, 2u, 3u) < vec4({})", self.size(extent));
        format!("select(vec4<f32>(), {quad}, {inside})")
    }

    /// A constant of one element.
    pub(super) fn scalar_constant(&mut self, tensor: &Tensor) -> String {
        let words: Vec<u32> = bytemuck::pod_collect_to_vec(words::encode(tensor).bytes());
        let words: Vec<String> = words.into_iter().map(|word| self.word(word)).collect();
        from_words(tensor.dtype(), &words)
    }

    /// Reads a constant, which joins the kernel's constants in the order that the read suits.
    pub(super) fn read_constant(
        &mut self,
        body: &mut Body,
        tensor: &Tensor,
        at: &[String],
    ) -> Term {
        if let Some(base) = words::base_of_bytes(tensor) {
            let distances = tensor.to_vec::<f32>().iter().map(|x| (x - base) as u8).collect();
            let bytes = Tensor::new(tensor.shape(), distances).expect("it has as many elements");
            let (distance, base) = (self.read_constant(body, &bytes, at), self.float(base));
            return body
                .map(self, DType::F32, &[distance], |_, x| format!("f32({}) + {base}", x[0]));
        }
        let (dtype, walk) = (tensor.dtype(), Walk::new(tensor.shape(), body.lane));
        let bytes = if dtype.size() == 1 { tensor.clone() } else { words::encode(tensor) };
        let size = bytes.dtype().size();
        let start = self.size(self.constants.len() / 4);
        self.constants
            .extend(bytemuck::pod_collect_to_vec::<u8, u32>(&in_walk_order(&bytes, &walk)));
        self.constants.resize(self.constants.len().next_multiple_of(4), 0);

        let step = self.step_of(at, &walk);
        let step = body.bind(self, &step);
        let word = |index: String| format!("constants[{start} + ({index}) / 4u][({index}) % 4u]");
        let element = |index: String| match size {
            1 => {
                let word = from_words(dtype, &[word(format!("({index}) / 4u"))]);
                format!("extractBits({word}, ({index}) % 4u * 8u, 8u)")
            }
            4 => from_words(dtype, &[word(index)]),
            _ => from_words(dtype, &[0, 1].map(|half| word(format!("({index}) * 2u + {half}u")))),
        };
        match (body.lane, size) {
            (None, _) => Term::Scalar(body.bind(self, &element(step))),
            (_, 4) => {
                let whole =
                    format!("bitcast<{}>(constants[{start} + {step}])", wgsl_type(dtype, true));
                Term::Quad(body.bind(self, &whole))
            }
            (_, 1) => {
                let word = body.bind(self, &from_words(dtype, &[word(step)]));
                let lanes = quad(dtype, |lane| format!("extractBits({word}, {}u, 8u)", 8 * lane));
                Term::Quad(body.bind(self, &lanes))
            }
            _ => {
                let lanes = quad(dtype, |lane| element(format!("{step} * 4u + {lane}u")));
                Term::Quad(body.bind(self, &lanes))
            }
        }
    }
}

fn from_words(dtype: DType, words: &[String]) -> String {
    match words {
        [word] => format!("bitcast<{}>({word})", wgsl_type(dtype, false)),
        _ => format!("vec2({})", words.join(", ")),
    }
}

/// The bytes of `tensor` with the lane axis last and padded with zeros.
fn in_walk_order(tensor: &Tensor, walk: &Walk) -> Vec<u8> {
    let Some(lane) = walk.lane else { return tensor.bytes().to_vec() };
    let size = tensor.dtype().size();
    let (extent, inner) = (walk.shape[lane], strides(&walk.shape)[lane]);
    let padded = extent.next_multiple_of(4);
    let mut ordered = vec![0; walk.len() * 4 * size];
    for (index, element) in tensor.bytes().chunks_exact(size).enumerate() {
        let row = index / (extent * inner) * inner + index % inner;
        ordered[(row * padded + index / inner % extent) * size..][..size].copy_from_slice(element);
    }
    ordered
}
