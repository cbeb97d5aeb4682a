{# For software adapters, where a thread is a SIMD lane and every load, from workgroup memory too, is a slow gather.
   The workgroup is one subgroup: each lane loads a few rows of the left operand and broadcasts them to the rest. #}
{% extends "kernels/contract.wgsl" %}

{% block accumulate %}
    for (var step = 0; step < {{ at.steps }}; step++) {
        {{ declare(at.step) }}
        {% for quad in quads %}
        {% for k in range(4) %}
        let b{{ quad }}_{{ k }} = vec4({% for lane in range(4) %}{{ right.at(at.column(quad) + lane, at.step * 4 + k) }}, {% endfor %});
        {% endfor %}
        {% endfor %}
        {% for first in range(0, tile.rows, tile.threads) %}
        {% set own = at.tile_row * tile.rows + first + at.thread %}
        let own{{ first }} = vec4({% for k in range(4) %}{{ left.at(own, at.step * 4 + k) }}, {% endfor %});
        {% endfor %}
        {# Skips rows past the edge. It also keeps the compiler from interleaving all rows, which spills every sum. #}
        {% for pair in range(tile.rows) | batch(2) %}
        if tile_row * {{ tile.rows }} + {{ pair[0] }} + parameters[0].x < {{ left.outer.count }} {
            {% for row in pair %}
            let a{{ row }} = subgroupBroadcast(own{{ row - row % tile.threads }}, {{ row % tile.threads }}u);
            {% for quad in quads %}
            {% for k in range(4) %}
            {{ multiply_add(row, quad, "a%d[%d]" % (row, k), "b%d_%d" % (quad, k)) }}
            {% endfor %}
            {% endfor %}
            {% endfor %}
        }
        {% endfor %}
    }
{% endblock %}
