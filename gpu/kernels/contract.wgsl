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

    var sums = array({% for row in range(tile.thread_rows) %}{% for quad in quads %}sum{{ row }}_{{ quad }}, {% endfor %}{% endfor %});
    {% if tile.slices > 1 %}
    {% for quad in range(tile.quads) %}
    slab[{{ quad * tile.threads }} + thread] = sums[{{ quad }}];
    {% endfor %}
    workgroupBarrier();
    {% endif %}
    // A loop, so that there is one copy of the fused work however large the tile.
    for (var finished = slice; finished < {{ tile.quads }}; finished += {{ tile.slices }}) {
        {% if tile.slices > 1 %}
        var sum = vec4<{{ T }}>();
        for (var member = thread % {{ team }}; member < {{ tile.threads }}; member += {{ team }}) {
            sum += slab[finished * {{ tile.threads }} + member];
        }
        {% else %}
        let sum = sums[finished];
        {% endif %}
        {{ declare(at.finished, *sums) }}
        {{ store(*lanes) }}
    }
}
