{# Declares what a kernel binds, with functions that hide how the elements are packed.
   A cell is one entry of the WGSL array: four elements where the kernel moves quads, else one word. #}
{% macro cell_type(binding, quads) %}
{{ ({1: "u32", 2: "vec2<u32>"}.get(binding.dtype.itemsize, "vec4<" ~ binding.dtype.wgsl ~ ">")) if quads
   else (binding.dtype.wgsl if binding.dtype.itemsize >= 4 else "u32") -}}
{% endmacro %}
{# Runs `caller(cell)` on cell `i` of whichever window holds it. #}
{% macro in_window(binding, quads) %}
{% set cells = window_bytes // (4 * binding.dtype.itemsize if quads else [4, binding.dtype.itemsize] | max) %}
{% for window in range(binding.windows - 1, 0, -1) %}
    if i >= {{ window * cells }} { {{ caller(binding.name ~ "_" ~ window ~ "[i - " ~ window * cells ~ "]") }} }
{% endfor %}
    {{ caller(binding.name ~ "_0[i]") -}}
{% endmacro %}
{% set slot = namespace(next=1) %}
{% macro declare(binding, access, cell) %}
{% for window in range(binding.windows) %}
@group(0) @binding({{ slot.next }}) var<storage, {{ access }}> {{ binding.name }}_{{ window }}: array<{{ cell }}>;
{% set slot.next = slot.next + 1 %}
{% endfor %}
{% endmacro %}
@group(0) @binding(0) var<uniform> parameters: array<vec4<i32>, {{ (parameters + 3) // 4 }}>;
{% for binding in read %}
{% set name, dtype, size = binding.name, binding.dtype, binding.dtype.itemsize %}

{{ declare(binding, "read", cell_type(binding, binding.quads)) -}}
fn {{ name }}_cell(i: i32) -> {{ cell_type(binding, binding.quads) }} {
{% call(cell) in_window(binding, binding.quads) %}return {{ cell }};{% endcall +%}
}
{% if binding.singles %}
fn {{ name }}_at(i: i32) -> {{ dtype.wgsl }} {
    {% if size >= 4 %}
    return {{ name }}_cell({{ "i >> 2u)[i & 3]" if binding.quads else "i)" }};
    {% elif size == 2 %}
    let word = {{ name }}_cell({{ "i >> 2u)[(i >> 1u) & 1]" if binding.quads else "i >> 1u)" }};
    return {{ decode("word >> (u32(i & 1) * 16u)", dtype) }};
    {% else %}
    return {{ decode(name ~ "_cell(i >> 2u) >> (u32(i & 3) * 8u)", dtype) }};
    {% endif %}
}
{% endif %}
{% if binding.quads %}
fn {{ name }}_quad(i: i32) -> vec4<{{ dtype.wgsl }}> {
    let cell = {{ name }}_cell(i);
    {% if size >= 4 %}
    return cell;
    {% else %}
    {% set lanes = ["cell.x", "cell.x >> 16u", "cell.y", "cell.y >> 16u"] if size == 2
                   else ["cell", "cell >> 8u", "cell >> 16u", "cell >> 24u"] %}
    return vec4({% for lane in lanes %}({{ decode(lane, dtype) }}), {% endfor %});
    {% endif %}
}
{% endif %}
{% endfor %}

{% set dtype, size, T = written.dtype, written.dtype.itemsize, written.dtype.wgsl %}
{% if not written.singles %}
{{ declare(written, "read_write", cell_type(written, true)) -}}
fn store_quad(i: i32, a: {{ T }}, b: {{ T }}, c: {{ T }}, d: {{ T }}) {
    {% if size >= 4 %}
    let value = vec4(a, b, c, d);
    {% else %}
    let bits = vec4({% for lane in "abcd" %}{{ encode(lane, dtype) }}, {% endfor %});
    let value = {{ "bits.xz | (bits.yw << vec2(16u))" if size == 2 else "dot(bits, vec4(1u, 0x100u, 0x10000u, 0x1000000u))" }};
    {% endif %}
{% call(cell) in_window(written, true) %}{{ cell }} = value; return;{% endcall +%}
}
{% elif size >= 4 %}
{{ declare(written, "read_write", T) -}}
fn store(i: i32, value: {{ T }}) {
{% call(cell) in_window(written, false) %}{{ cell }} = value; return;{% endcall +%}
}
{% else %}
{# Other threads write the rest of the word. #}
{{ declare(written, "read_write", "atomic<u32>") -}}
fn store(address: i32, value: {{ T }}) {
    let i = address >> {{ 2 // size }}u;
    let shift = u32(address & {{ 4 // size - 1 }}) * {{ 8 * size }}u;
    let others = ~({{ 256 ** size - 1 }}u << shift);
    let bits = {{ encode("value", dtype) }} << shift;
{% call(cell) in_window(written, false) %}atomicAnd(&{{ cell }}, others); atomicOr(&{{ cell }}, bits); return;{% endcall +%}
}
{% endif %}
{% if written.singles and written.quads %}
fn store_quad(i: i32, a: {{ T }}, b: {{ T }}, c: {{ T }}, d: {{ T }}) {
    store(4 * i, a); store(4 * i + 1, b); store(4 * i + 2, c); store(4 * i + 3, d);
}
{% endif %}
