{# For GPUs: both operands pass through workgroup memory. Threads fetch 4x4 blocks, so either memory order is read
   in whole vectors, and the next slab is on its way into registers while the last one is multiplied. #}
{% extends "kernels/contract.wgsl" %}

{% block accumulate %}
    {% for side in slabs %}
    {%+ for k in range(4) %}var {{ side.name }}{{ k }}: vec4<{{ T }}>; {% endfor +%}
    {% endfor %}
    for (var step = 0; step <= {{ at.steps }}; step++) {
        {% for side in slabs %}
        if step < {{ at.steps }} && {{ side.fetches }} {
            {{ declare(at.step) }}
            {% for values in side.block %}
            {{ side.name }}{{ loop.index0 }} = vec4({% for value in values %}{{ value }}, {% endfor %});
            {% endfor %}
        }
        {% endfor %}
        if step > 0 {
            {% for k in range(0, tile.depth, tile.slices) %}
            {
                let k = {{ k }}{{ " + slice" if tile.slices > 1 }};
                {% for quad in range(tile.thread_rows // 4) %}
                let a{{ quad }} = slab[k * {{ slabs[0].quads }} + {{ quad * tile.down }} + thread_row];
                {% endfor %}
                {% for quad in quads %}
                let b{{ quad }} = slab[k * {{ slabs[1].quads }} + {{ slabs[1].base + quad * tile.across }} + thread_column];
                {% for row in range(tile.thread_rows) %}
                {{ multiply_add(row, quad, "a%d[%d]" % (row // 4, row % 4), "b%d" % quad) }}
                {% endfor %}
                {% endfor %}
            }
            {% endfor %}
        }
        workgroupBarrier();
        if step == {{ at.steps }} { break; }
        {% for side in slabs %}
        if {{ side.fetches }} {
            {% for k in range(4) %}
            slab[{{ side.slot + k * side.quads }}] = {{ side.name }}{{ k }};
            {% endfor %}
        }
        {% endfor %}
        workgroupBarrier();
    }
{% endblock %}
