{# For GPUs: both operands pass through workgroup memory. Threads fetch 4x4 blocks, so either memory order is read
   in whole vectors, and the next slab is on its way into registers while this one is multiplied. #}
{% extends "kernels/contract.wgsl" %}

{% macro fetch(step) %}
{% for side in sides %}
{% for values in side.block(step) %}
{{ side.name }}_next{{ loop.index0 }} = vec4({% for value in values %}{{ value }}, {% endfor %});
{% endfor %}
{% endfor %}
{% endmacro %}

{% block shared %}
{% for side in sides %}
var<workgroup> {{ side.name }}_slab: array<vec4<{{ T }}>, {{ tile.depth * side.quads }}>;
{% endfor %}

{% endblock %}

{% block accumulate %}
    {% for side in sides %}
    {%+ for k in range(4) %}var {{ side.name }}_next{{ k }}: vec4<{{ T }}>; {% endfor +%}
    {% endfor %}
    {{ fetch(zero) | indent(4) }}
    for (var step = 0; step < {{ steps }}; step++) {
        {{ declare(v.step) }}
        {% for side in sides %}
        if {{ side.fetches }} {
            {% for k in range(4) %}
            {{ side.name }}_slab[{{ side.slot + k * side.quads }}] = {{ side.name }}_next{{ k }};
            {% endfor %}
        }
        {% endfor %}
        workgroupBarrier();
        if step + 1 < {{ steps }} {
            let next_step = step + 1;
            {{ declare(v.next_step) }}
            {{ fetch(v.next_step) | indent(12) }}
        }
        {% for k in range(tile.depth) %}
        {
            {% for quad in range(tile.thread_rows // 4) %}
            let a{{ quad }} = left_slab[{{ k * sides[0].quads + quad * tile.down }} + thread_row];
            {% endfor %}
            {% for quad in quads %}
            let b{{ quad }} = right_slab[{{ k * sides[1].quads + quad * tile.across }} + thread_column];
            {% for row in range(tile.thread_rows) %}
            {{ multiply_add("sum%d_%d" % (row, quad), "a%d[%d]" % (row // 4, row % 4), "b%d" % quad) }}
            {% endfor %}
            {% endfor %}
        }
        {% endfor %}
        workgroupBarrier();
    }
{% endblock %}
