"""Records what Jinja2, as transformers sets it up, makes of small templates over odd values. null is an error.

    python generate.py expected/snippets.json
"""

import json
import pathlib
import sys

from transformers.utils.chat_template_utils import _compile_jinja_template

# Each is `x` in turn, and last `x` is undefined.
VALUES = [
    "null", "true", "false", "0", "-7", "1767000000123456789", "21.0", "-0.0", "2.5e-7", "1e16", "1e400",
    '""', '"12"', '" 1.5 "', '"\\u001f a\'B  c,d\\n\\ne\\ufeff\\u0085"', '"🌡\\"\'\\u0000\\u00ad\\\\é"',
    "[]", '[3, 1.0, true, 2]', '["b", "A", "a", "\\uff5e", "🌡"]', '[null, [1], {"k": false}]',
    '[{"k": "b", "n": 2}, {"k": "a", "n": 0}, {"n": 1}]', "{}", '{"b": 1, "2": null, "1": [], "A": 2.0, "get": "it"}',
]

FILTERS = """
string; trim; trim(' a'); upper; lower; capitalize; title; length; list; first; last; int; int(5); float; abs; safe;
default('d'); default('d', true); d(boolean=true); join; join(', '); join('|', attribute='k'); items | list;
reverse | list; sort; sort(true); sort(case_sensitive=true); sort(attribute='n'); dictsort; dictsort(true, reverse=true);
unique | list; min; max; sum; sum(attribute='n'); replace('', '-'); replace(' ', '$&', 1); indent; indent(2, true, true);
select | list; reject('none') | list; select('in', ['a', 1]) | list; selectattr('n') | list; wordcount;
selectattr('k', 'equalto', 'a') | list; rejectattr('k', 'defined') | list; map('string') | list;
map(attribute='k', default='?') | list; tojson; tojson(indent=2); tojson(indent=0); tojson(ensure_ascii=true);
tojson(separators=(',', ':'), sort_keys=true)
"""
TESTS = """
defined; undefined; none; not none; true; false; boolean; integer; float; number; string; mapping; iterable; sequence;
lower; upper; sameas true; not sameas none; eq 21; ne(0); in([1, '']); callable
"""
EXPRESSIONS = """
x; [x]; (x, 1); {'k': x, 1: 2}; not x; x or 'no'; x and 'yes'; 'a' if x; x ~ 'a'; 'a' + x; x + 1; x + x; x - 0.5; -x;
x * 2; x == 21; x == '12'; x == none; x == []; x != 1; x == {}; x < 1; x >= 'a'; 'a' in x; 1 in x; x in [1, none];
x not in 'abc12'; x[0]; x[-1]; x.0; x[9]; x[1:]; x[::-1]; x[-2:0:-1]; x[:none]; x.b; x['2']; x.missing.deeper;
x.get('2', 'd'); x.get('zz'); x.keys() | list; x.values() | list; x.items() | list; x.length; x.strip();
x.lstrip(' 1'); x.rstrip('\\n'); x.split(); x.split(none, 1); x.rsplit(none, 1); x.split(' '); x.split(' ', 1);
x.rsplit(' ', maxsplit=1); x.splitlines(); x.startswith('1'); x.endswith(('2', 'é')); x.find('é'); x.rfind('z');
x.title(); x.isdigit(); x.replace(' ', '', 2); ', '.join(x); '%s and %r' % (x, x); '{} {k}{{}}'.format(x, k=x);
'%s!' | format(x)
"""
OF_NUMBERS = "x / 2; x // 2; x % 3; x is odd; x is even; x is divisibleby 7"
STATEMENTS = [
    "{% for a in x %}{{ a }};{% else %}empty{% endfor %}",
    "{% for a in x if a %}{{ loop.index }}/{{ loop.length }}{{ loop.previtem }}{{ loop.cycle('+', '-') }}{% endfor %}",
    "{% for a, b in x | items %}{{ a }}={{ b }}{{ ',' if not loop.last }}{% endfor %}",
    "{% macro m(a, b='d') %}{{ a }}{{ b }}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(x) }}{{ m(1, x, 3, k=x) }}{{ m() }}",
    "{% set ns = namespace(v=1) %}{% for a in [1] %}{% set ns.v = x %}{% endfor %}{{ ns.v }}{{ ns.w }}",
]
PLAIN = [
    "{% for a in [1, 2] %}{{ seen }}{% set seen = a %}{% endfor %}{{ seen }}",
    "{% set v = 1 %}{% for a in [1, 2] %}{% set v = v + 1 %}{{ v }}{% endfor %}{{ v }}",
    "{% for a in range(5) %}{{ a }}{% if a == 1 %}{% continue %}{% elif a == 3 %}{% break %}{% endif %}.{% endfor %}",
    "{% set a, b = 1, 2 %}{% set c %}{% set a = 5 %}{{ a }}{% endset %}{{ a }}{{ b }}{{ c }}",
    "{% macro m() %}[{{ caller(1) }}]{% endmacro %}{% call(a) m() %}{{ a + 1 }}{% endcall %}",
    "{% macro m(a, b) %}{{ a }}{{ b }}{{ late }}{% endmacro %}{% set late = 3 %}{{ m(*[1], **{'b': 2}) }}",
    "{% filter upper %}a{{ 'b' }}{% endfilter %}",
    "a\r\n  {% generation %}\r\n b\n  {% endgeneration %}\nc {%- generation -%} d {%- endgeneration -%} e\n",
    "{{ range(5, 0, -2) | list }}{{ dict(a=1, b=none) }}{{ 2 ** 70 }}{{ 2 ** -1 }}{{ 0.1 + 0.2 }}{{ 6 / 2 }}",
    "{{ range(1000000) }}",
    "{{ raise_exception('no') }}",
    "{{ ''.constructor }}{{ [].push }}{{ {}.__proto__ }}{{ range.call }}",
]


def listed(text):
    return [item.strip() for item in text.split(";")]


def render(source, value):
    try:
        return _compile_jinja_template(source).render({} if value is None else {"x": json.loads(value)})
    except Exception:
        return None


def case(source, values):
    return {"source": source, "renders": [[value, render(source, value)] for value in values]}


expressions = [f"x | {f}" for f in listed(FILTERS)] + [f"x is {t}" for t in listed(TESTS)] + listed(EXPRESSIONS)
sources = [f"{{{{ {expression} }}}}" for expression in expressions] + STATEMENTS
cases = [case(source, VALUES + [None]) for source in sources]
cases += [case(f"{{{{ {source} }}}}", ["-7", "4", "1767000000123456789", "-2.5"]) for source in listed(OF_NUMBERS)]
cases += [case(source, [None]) for source in PLAIN]
pathlib.Path(sys.argv[1]).write_text("[\n" + ",\n".join(json.dumps(each) for each in cases) + "\n]\n")
