{# A workgroup computes one tile of the product. Each thread keeps its share in named vec4 accumulators,
   `sum<row>_<quad>`; the template that extends this one brings the operands to them. #}
{% from "kernels/entry.wgsl" import main with context %}
{% set quads = range(tile.thread_columns // 4) %}
{% set team = tile.threads // tile.slices %}
{% macro multiply_add(row, quad, scale, values) %}
{% set sum = "sum%d_%d" % (row, quad) %}
{{ sum }} = {% if T[0] == "f" %}fma(vec4({{ scale }}), {{ values }}, {{ sum }}){% else %}{{ scale }} * {{ values }} + {{ sum }}{% endif %};
{%- endmacro %}
{% if tile.staged %}
var<workgroup> slab: array<vec4<{{ T }}>, {{ tile.shared_quads }}>;

{% endif %}
{{ main(tile.threads) }}
    let tile_row = workgroup % {{ at.row_tiles }};
    let tile_column = workgroup / {{ at.row_tiles }} % {{ at.column_tiles }};
    let batch = workgroup / {{ at.row_tiles * at.column_tiles }};
    let slice = thread / {{ team }};
    let thread_row = thread % {{ team }} / {{ tile.across }};
    let thread_column = thread % {{ tile.across }};
    {{ declare(at.batch, at.tile_row, at.tile_column, at.thread, at.thread_row, at.thread_column) }}
    {% for row in range(tile.thread_rows) %}
    {%+ for quad in quads %}var sum{{ row }}_{{ quad }} = vec4<{{ T }}>(); {% endfor +%}
    {% endfor %}

{% block accumulate %}{% endblock %}

    {% set sums = [] %}
    {% for row in range(tile.thread_rows) %}{% for quad in quads %}{% set _ = sums.append("sum%d_%d" % (row, quad)) %}{% endfor %}{% endfor %}
    {% if tile.slices > 1 %}
    {% for sum in sums %}
    slab[{{ loop.index0 * tile.threads }} + thread] = {{ sum }};
    {% endfor %}
    workgroupBarrier();
    for (var finished = slice; finished < {{ tile.quads }}; finished += {{ tile.slices }}) {
        var sum = vec4<{{ T }}>();
        for (var member = thread % {{ team }}; member < {{ tile.threads }}; member += {{ team }}) {
            sum += slab[finished * {{ tile.threads }} + member];
        }
        {{ declare(at.finished, *sum_lanes) }}
        {{ store(*lanes) }}
    }
    {% else %}
    // Two sums at a time while the rest move up: few copies of the fused work, and no array outside the registers.
    for (var first = 0; first < {{ tile.quads }}; first += 2) {
        {% for sum in sums[:2] %}
        {
            let finished = first + {{ loop.index0 }};
            let sum = {{ sum }};
            {{ declare(at.finished, *sum_lanes) }}
            {{ store(*lanes) }}
        }
        {% endfor %}
        {%+ for sum, later in zip(sums, sums[2:]) %}{{ sum }} = {{ later }}; {% endfor +%}
    }
    {% endif %}
}
