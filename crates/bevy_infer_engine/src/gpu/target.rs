//! What a plan may assume of a device at some tier.

use wgpu::{CooperativeScalarType, Features};

use super::Tier;

/// Kernels bind arrays of items up to this size, and a binding must hold whole items.
pub(super) const ITEM_BYTES: u64 = 16;

/// The limits and features that kernels are generated for.
#[derive(Clone, Debug)]
pub(super) struct Target {
    pub tier: Tier,
    pub limits: wgpu::Limits,
    pub matrices: Option<Matrices>,
}

/// Square cooperative matrices of f16 with f32 sums.
#[derive(Clone, Copy, Debug)]
pub(super) struct Matrices {
    pub side: usize,
    /// The most threads that a subgroup may have; wgpu cannot pin the number.
    pub subgroup_size: usize,
}

impl Target {
    /// The device at `tier`, or why it cannot run that tier.
    pub fn new(adapter: &wgpu::Adapter, device: &wgpu::Device, tier: Tier) -> Result<Self, String> {
        let mut limits = device.limits();
        if tier == Tier::Baseline {
            limits = limits.or_worse_values_from(&wgpu::Limits::default());
        }
        if limits.max_compute_invocations_per_workgroup < 256
            || limits.max_compute_workgroup_size_x < 256
            || limits.max_compute_workgroup_storage_size < 16_352
        {
            return Err("the device has no compute shaders with WebGPU's default limits".into());
        }
        let matrices = (tier == Tier::Matrix).then(|| matrices(adapter, device)).transpose()?;
        Ok(Self { tier, limits, matrices })
    }

    /// The largest tensor that one binding holds.
    pub fn binding_bytes(&self) -> u64 {
        self.limits.max_storage_buffer_binding_size.min(self.limits.max_buffer_size)
    }

    /// Whether memory of this size is cut into segments.
    pub fn is_segmented(&self, bytes: u64) -> bool {
        bytes.next_multiple_of(ITEM_BYTES) > self.binding_bytes()
    }

    /// The size of the pieces that a larger tensor is cut into.
    pub fn segment_bytes(&self) -> u64 {
        1 << self.binding_bytes().ilog2()
    }

    /// How many storage buffers a kernel may bind. More than 16 would gain nothing.
    pub fn bindings(&self) -> usize {
        self.limits.max_storage_buffers_per_shader_stage.min(16) as usize
    }
}

fn matrices(adapter: &wgpu::Adapter, device: &wgpu::Device) -> Result<Matrices, String> {
    let needed =
        Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SUBGROUP | Features::SHADER_F16;
    if !device.features().contains(needed) {
        return Err("the device has no cooperative matrices".into());
    }
    let info = adapter.get_info();
    if info.backend != wgpu::Backend::Vulkan {
        return Err("wgpu mistranslates f32 sums of f16 matrices except on Vulkan".into());
    }
    let shapes = adapter.cooperative_matrix_properties();
    let usable = shapes.iter().filter(|shape| {
        (shape.m_size, shape.n_size) == (shape.k_size, shape.k_size)
            && shape.ab_type == CooperativeScalarType::F16
            && shape.cr_type == CooperativeScalarType::F32
    });
    let side = usable.map(|shape| shape.k_size as usize).max();
    let side = side.ok_or("the device has no square f16 matrices with f32 sums")?;
    Ok(Matrices { side, subgroup_size: info.subgroup_max_size as usize })
}
