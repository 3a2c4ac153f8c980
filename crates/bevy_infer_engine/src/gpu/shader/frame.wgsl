{# What every shader has around its kernel's `run`. #}
{% if matrices %}
enable f16;
enable wgpu_cooperative_matrix;
{% endif %}
@group(0) @binding(0) var<uniform> uniforms: array<vec4<u32>, {{ uniform_count }}>;
{{ libraries }}
{{ declarations }}
{{ kernel }}
@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
{% if matrices %}
    @builtin(subgroup_id) subgroup: u32,
{% endif %}
) {
    run({{ first_group }} + group.x, thread{{ ", subgroup" if matrices else "" }});
{% if narrows %}
    report_overflow();
{% endif %}
}
