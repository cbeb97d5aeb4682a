{# Declares what a kernel binds, with functions that hide how elements are packed into cells and cells into windows. #}
{% set slot = namespace(next=1) %}
{% macro declare(binding, access, cell) %}
{% for window in range(binding.windows) %}
@group(0) @binding({{ slot.next }}) var<storage, {{ access }}> {{ binding.name }}_{{ window }}: array<{{ cell }}>;
{% set slot.next = slot.next + 1 %}
{% endfor %}
{% endmacro %}
{# Runs `caller(cell)` on cell `i` of whichever window holds it. #}
{% macro in_window(binding) %}
{% for window in range(binding.windows - 1, 0, -1) %}
{% set first = window * binding.window_cells %}
    if i >= {{ first }} { {{ caller("%s_%d[i - %d]" % (binding.name, window, first)) }} }
{% endfor %}
    {{ caller(binding.name ~ "_0[i]") -}}
{% endmacro %}
@group(0) @binding(0) var<uniform> parameters: array<vec4<i32>, {{ (parameters + 3) // 4 }}>;
{% for binding in read %}
{% set name, T, count = binding.name, binding.dtype.wgsl, binding.per_cell %}

{{ declare(binding, "read", binding.cell) -}}
fn {{ name }}_cell(i: i32) -> {{ binding.cell }} {
{% call(cell) in_window(binding) %}return {{ cell }};{% endcall +%}
}
{% if binding.singles %}
fn {{ name }}_at(i: i32) -> {{ T }} {
    let cell = {{ name }}_cell(i >> {{ count // 2 }}u);
    return {{ binding.element("cell", "u32(i & %d)" % (count - 1)) }};
}
{% endif %}
{% if binding.quads %}
fn {{ name }}_quad(i: i32) -> vec4<{{ T }}> {
    {% for part in range(4 // count) %}
    let cell{{ part }} = {{ name }}_cell(i * {{ 4 // count }} + {{ part }});
    {% endfor %}
    return vec4({% for lane in range(4) %}({{ binding.element("cell%d" % (lane // count), "%du" % (lane % count)) }}), {% endfor %});
}
{% endif %}
{% endfor %}

{% set T, size, count = written.dtype.wgsl, written.dtype.itemsize, written.per_cell %}
{% if written.singles and size < 4 %}
{# Other threads write the rest of the word. #}
{{ declare(written, "read_write", "atomic<u32>") -}}
fn store(address: i32, value: {{ T }}) {
    let i = address >> {{ count // 2 }}u;
    let shift = u32(address & {{ count - 1 }}) * {{ 8 * size }}u;
    let others = ~({{ 256 ** size - 1 }}u << shift);
    let bits = {{ written.bits("value") }} << shift;
{% call(cell) in_window(written) %}atomicAnd(&{{ cell }}, others); atomicOr(&{{ cell }}, bits); return;{% endcall +%}
}
{% else %}
{{ declare(written, "read_write", written.cell) -}}
fn store(i: i32, value: {{ written.cell }}) {
{% call(cell) in_window(written) %}{{ cell }} = value; return;{% endcall +%}
}
{% endif %}
{% if written.quads %}
fn store_quad(i: i32, a: {{ T }}, b: {{ T }}, c: {{ T }}, d: {{ T }}) {
    {% for values in "abcd" | batch(1 if written.singles else count) %}
    store(i * {{ loop.length }} + {{ loop.index0 }}, {{ values[0] if written.singles else written.packed(values) }});
    {% endfor %}
}
{% endif %}
