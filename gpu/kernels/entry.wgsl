{# The start of every kernel. Workgroups are numbered across a 2-D grid, since one axis holds only 65,535. #}
{% macro main(threads, subgroups=none) %}
@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) local: u32,
    {% if subgroups %}
    @builtin(subgroup_size) subgroup_size: u32,
    {% endif %}
) {
    {{ declare() }}
    let workgroup = i32(id.y * grid.x + id.x);
    let thread = i32(local);
    if workgroup >= {{ workgroups }} { return; }
{%- endmacro %}
