"""Small templates that cover the language. Jinja2 supplies what each must give."""

VARIABLES = {
    "s": "  Héllo, wörld 🦔 <b>\n",
    "n": 7,
    "xs": [3, 1, 2],
    "d": {"b": 1, "a": [1.0, None, True], "items": "mine", "pop": 2, "é": {"q": 'it\'s "x"\t\x7f\xa0'}},
    "ms": [{"r": "user", "c": "Hi", "k": 2}, {"r": "bot", "c": "yo", "k": 1}, {"r": "user", "c": "ok", "k": 2}],
    "huge": 2**64 - 1,
    "nothing": None,
}

# One a line. Each is rendered as {{ [EXPRESSION] }}, which shows the type too.
EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 / 2, 4 / 2, 7 // 2, -7 // 2, 7 // -2, -7 % 3, 7 % -3, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, -2 ** 2, +true
7.5 // 2, -7.5 // 2, -7.5 % 2, 6.0 % -2, 0.0 // -1, true + true, 1 + 2 ~ 3 if false else 1 ~ 2 * 3, -n | abs, 5 % -1
1.0, 0.1 + 0.2, 1e15, 1e16, 1e-4, 1e-5, 1.5e300, -0.0, 123456789.125, 1_000, 0x1F, 0o17, 0b11, 00, 1_0.0_1, 1E+2
1e308 * n, -1e308 * n, (1e308 * n * 0), huge, huge | tojson, huge is integer, huge == huge, huge == 1
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, true == 1, 'a' < 'b', 'é' > 'z', [1, 2] < [1, 3], [1] <= [1], (1,) == [1], none == none
9007199254740993 == 9007199254740992.0, {'a': 1, 'b': 2} == {'b': 2, 'a': 1}, u == u2, u != none, range(2) == [0, 1]
'a' in 'cat', '' in '', 2 in xs, 'a' in d, 5 not in xs, 1 in u, u in xs, u in d, not 1 in xs, 1 in d.values()
0 or 'x', 1 and 'y', '' and 1, [] or {}, not none, not 0.0, not u
not (), none or u, 1 if false, 1 if u else 2 if n else 3
(), (1,), (1, 2,), [], [1,], {}, {1: 2, 1.0: 3, (1, 2): none,}, [1] + [2], (1,) + (2,), 'ab' * 2, 2 * [0], 'a' * -1
'a' "b", 'it\'s', "q\"", 'x\ny\tz\\', '\x41\u00e9\U0001F994\101\0', '\d', '\a\b\f\v\r', '\u200b\u2028\xad', '}}', '%}'
d, s, d.items(), d.keys(), d.values(), d.a, d['a'], d.a.0, d.a[-1], d.a[9], d.zz, d['items'], d.pop, d['pop'], d[[]]
d.get('b'), d.get('z'), d.get('z', 4), d.get(u), d.copy() == d, d.items is callable, {}['keys'] is defined, d._x
nothing.x, nothing[0], n.x, s.x, s['x'], xs.x, xs['0'], xs[1.0], xs[true], xs[u], xs.append, xs.sort, xs.__class__
s[2], s[3], s[-1], s[15], s[99], s[-99], s[2:7], s[-7:], s[:-99], s[5:2], s[::-1], s[1::3], s[8:2:-2], s[:], s[none:3]
xs[1:], xs[:-1], xs[::-1], xs[5:], xs[-9:2], xs[9::-1], xs[:-9:-1], (1, 2)[1:], range(9)[2::3] | list, xs[::]
xs.count(1), xs.index(2), (1, 2).index(2), xs.copy(), range(3) | list, range(5, 0, -2) | list, range(2, 2) | list
s.strip(), s.lstrip(), s.rstrip(), s.strip(' H\n>'), s.lstrip(' Hé')
s.strip(''), s.strip(none), '\u3000a\x1c\x85'.strip()
s.split(), s.split(' '), s.split(none, 1), s.split(', ', 1)
s.rsplit(none, 1), s.rsplit('l', 2), ''.split(), ''.split('a')
s.split(maxsplit=0), s.split(sep='ö'), 'aaa'.rsplit('aa'), ' '.split(), s.rsplit(), 'a\r\nb\rc\x0bd\n\ne'.splitlines()
'a\r\nb\n'.splitlines(true), s.partition('l'), s.rpartition('l'), s.partition('z'), s.rpartition('z')
s.startswith('  H'), s.endswith(('x', '\n')), s.startswith('é', 3), s.endswith('l', 0, 5), s.startswith('', 99)
s.find('ö'), s.rfind('l'), s.find('z'), s.find('l', 6)
s.find('l', -12, -2), s.index('🦔'), s.rindex(' '), s.find('', 99)
s.count('l'), s.count(''), s.count('l', 5), 'aaa'.count('aa'), s.find('', 5, 2), s.rfind(''), s.find('', -99, -99)
s.replace('l', 'LL'), s.replace('l', '', 2), 'aé'.replace('', '-'), ''.replace('', 'x'), s.replace('l', 'x', 0)
s.removeprefix('  '), s.removesuffix('\n'), s.removeprefix('z'), '-'.join(['a', 'b']), ''.join(d), ','.join('aé')
s.upper(), s.lower(), s.title(), 'hELLO wORLD'.capitalize(), "they're o-k".title(), 'Straße ﬁ'.upper(), 'ǆa ßa'.title()
'ΟΔΟΣ ΑΣ. Σ ΑΣΑ'.lower(), 'İ'.lower(), "they're o-k (yes) ßx" | title, s | capitalize, n | upper, none | lower
'é'.center(4, '*'), 'ab'.center(5), 'é'.ljust(3, 'ö'), 'é'.rjust(3), '-5'.zfill(4), 'abc'.zfill(1), 'a' | center(6)
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum()
' \n'.isspace(), 'a1'.islower(), 'A'.isupper(), ''.isascii()
'{} {}'.format(1, 'a'), '{1}{0}{k!r}{{}}'.format(1, [2], k='v'), '{:>4}|{:*^5}|{:.2}|{:03}'.format('é', 1, 'abc', -1)
'{:.2f} {:+d} {:x} {:e} {:g} {:6} {:b} {:<4d}|{: G}'.format(2.675, 3, 255, 1234.5, 1e-7, 1.0, 5, 1, 1e20)
'%s %r %d %i %5.1f|%-4s|%03d %x %% %+d %.2s %e %g' % ('a', 'b', 2.9, -3, 2.25, 'é', -5, 255, 1, 'xyz', 0.5, 100000)
'%s' % xs, '%(b)s-%(items)5s' % d, '%s' % none, '%s, %s' | format(1, 'b'), '%(a)s' | format(a=1), 'x' % [], '%s' % u
u | default('x'), none | default('x'), '' | d('x', true), u | default, 0 | default(default_value=1, boolean=true)
s | trim, s | trim(' \n>'), u | trim, n | trim, s | length, d | count, u | length, range(4) | length, d.keys() | length
s | replace('l', 1), n | replace(7, 'x'), s | replace('l', 'L', count=1), xs | string, u | string, none | string
d | tojson, d | tojson(indent=2), d | tojson(ensure_ascii=true), s | tojson(true), d | tojson(sort_keys=true)
xs | tojson(separators=(',', ':')), [[], {}] | tojson(indent=0), xs | tojson(indent='\t'), (1, 2) | tojson
{1: 1, none: 2, false: 3, 1.5: 4} | tojson, '\x00\x1f\b\f/\u2028' | tojson, [1e308 * n, 1e308 * n * 0, 1e22] | tojson
'42' | int, ' -4_2 ' | int, '4.9' | int, 'x' | int, 'x' | int(5)
none | int, 3.9 | int, true | int, '+1e2' | int, xs | int
'ff' | int(base=16), '0x1A' | int(0, 16), '-0b11' | int(base=2), 'inf' | int, '' | int, '1__0' | int, '007' | int
'1.5' | float, '.5' | float, '5.' | float, 'x' | float, n | float, none | float(2), (n ~ 'e1') | float
('-Infinity' if n) | float, ('nan' if n) | float
2.5 | round, 3.5 | round, 2.675 | round(2), n | round, 2.11 | round(1, 'ceil'), -2.1 | round(method='floor'), -1.5 | abs
'a\nb\n\nc\n' | indent, 'a\n\nb' | indent(2, true, true), 'a\nb' | indent('> ', first=true), '' | indent(first=true)
'foo bar baz qux' | truncate(9), 'foo bar baz qux' | truncate(9, true), 'foo bar baz' | truncate(9), s | wordcount
s | e, s | safe, '<' | safe + s, s + '"' | safe, '<' | safe ~ '<', (s | safe | trim | upper)[1:] + '&', s | e | e
s | safe | forceescape, s | safe is escaped, (s | safe).strip() + "'", s | safe | string + '<', s | safe | tojson
xs | first, xs | last, s | first, s | last, d | first, d | last, [] | first, u | last, '' | first, xs | select | first
xs | list, 'aé' | list, d | list, u | list, d | items | list, u | items | list, xs | reverse | list, s | reverse
xs | join, xs | join(', '), ms | join('|', 'c'), [none, u, 1.0, [1]] | join('-'), ms | join(attribute='r', d=1)
xs | sort, xs | sort(true), ['b', 'A', 'a'] | sort, ['b', 'C'] | sort(case_sensitive=true), [none, none] | sort
ms | sort(attribute='k', reverse=true), ms | sort(attribute='r,c'), {'b': 1, 'A': 2} | dictsort, 'bca' | sort
{'b': 1, 'C': 2} | dictsort(true), {'a': 2, 'b': 1} | dictsort(by='value'), {'a': 2, 'b': 1} | dictsort(reverse=true)
xs | min, xs | max, [] | max, ['a', 'B'] | max
ms | max(attribute='k'), xs | sum, ms | sum('k', 0.5), [[1]] | sum(start=[])
[1, 1.0, 'a', 'A'] | unique | list, ms | unique(attribute='r') | list
range(5) | batch(2) | list, xs | batch(2, 0) | list
ms | map(attribute='c') | list
ms | map(attribute='z', default=0) | list, xs | map('string') | list, none | map('x') | list
[d] | map(attribute='a.0') | list, [xs] | map(attribute=1) | list, ['a b'] | map('replace', ' ', new='_') | list
xs | select('odd') | list, xs | reject('>', 1) | list, [0, 1, ''] | select | list, xs | select('in', [1, 2]) | list
ms | selectattr('r', 'equalto', 'user') | list, ms | rejectattr('z') | list, ms | selectattr('z', 'defined') | list
not ([] | select), xs | select is sequence, xs | select is iterable, 1 in xs | select, xs | select | reverse
u is defined, u is undefined, u is none, u is iterable, u is sequence, u is mapping, u is string, u is callable
true is number, true is integer, 1 is true, false is false, 1.0 is float, 0 is boolean, d is sequence, s is iterable
n is odd, n is even, n is divisibleby 7, n is divisibleby(2)
n is not eq 7, n is in xs, n is ge 7, 'a' is lower, s is upper
none is sameas none, 0 is sameas false, xs is sameas xs, [] is sameas [], 'trim' is filter, 'x' is test, n is iterable
dict(a=1, **{'b': 2}), dict([('a', 1)], b=2), dict(d) == d
range(*[1, 3]) | list, namespace(d).b, namespace() is mapping
strftime_now('%Y-%m-%d %H:%M:%S %b %B %a %A %-d %j %y %%%z'), strftime_now('')
"""

BLOCKS = [
    "",
    "a\r\nb\rc\n\n",
    "{ {x} }} %} #}",
    "  {% if true %}\n  a\n  {% endif %}\n\t{# c #}\nb  {% if true %}  c{% endif %}",
    "a \n {%- if true -%} \n b \n {%+ endif +%}\n c \n {{- 1 -}} \n {{+ 2 }}\n {{ 3 }} {#- x -#} d {#+ y +#}\n e",
    "{{ 1 }}  {% if true %}x{% endif %}  {% if true %}\n  {% endif %}\xa0\n\u3000{# #}z{#-#} q",
    "a\n  {% raw %}\n {{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{{ {'a': {'b': 1}} }}{{ 1, 2 }}{{ 'a\nb' }}{{ 'a\\\nb' }}{{ none }}{{ u }}{{ true }}{% print 1 %}{{ [[1]].0.0 }}",
    "{% if u %}a{% elif 0 %}b{% elif n: %}c{% else %}d{% endif %}{% if [] %}e{% else %}f{% endif %}",
    "{% for x in xs %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last] }}"
    "{{ [loop.length, loop.previtem, loop.nextitem, loop.depth, loop.cycle('a', 'b'), loop['index'], loop.z] }}"
    "{% endfor %}",
    "{% for m in ms %}{{ loop.changed(m.k > 0) }}{% for c in m.c %}{{ loop.index }}{% endfor %}{{ loop.index }}"
    "{% endfor %}{{ loop }}",
    "{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{% for (a, b), c in [('xy', 1)] %}{{ b }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ x }}/{{ loop.length }}{% else %}no{% endfor %}{% for x in u %}"
    "{% else %}E{% endfor %}",
    "{% for x in 1, 2, 3, 4 %}{% if x == 2 %}{% continue %}{% elif x == 4 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in xs %}{% break %}{% else %}else{% endfor %}",
    "{% for x in xs %}{% for y in [] %}{% else %}{{ loop.index }}{% break %}{% endfor %}{{ x }}{% endfor %}",
    "{% set ns = namespace(go=true) %}{% for x in xs if ns.go %}{{ x }}{% set ns.go = false %}{% endfor %}",
    "{% set ns = namespace(go=1) %}{% for x in xs if ns.go %}{{ loop.last }}{% set ns.go = 0 %}{% endfor %}",
    "{% set g = xs | select %}{% for x in g %}{{ x }}{% break %}{% endfor %}{{ g | list }}{{ g | list }}",
    "{% set a = 0 %}{% for x in xs %}{{ a }}{% set a = a + x %}{{ a }}{% endfor %}{{ a }}{{ x }}",
    "{% for x in xs %}{% if loop.first %}{% set v = 1 %}{% endif %}[{{ v }}]{% endfor %}",
    "{% for x in xs %}[{{ n }}]{% endfor %}{% set n = 1 %}{{ n }}",
    "{% for x in xs %}[{{ n }}]{% endfor %}{% if false %}{% set n = 1 %}{% endif %}{{ n }}",
    "{% set n = n + 1 %}{{ n }}{% set a, b = 'xy' %}{{ b }}{% set t = 1, %}{{ t }}{% set range = 3 %}{{ range }}",
    "{% set ns = namespace(a=1) %}{% set ns.a, ns.b = 2, 3 %}{% set ns.me = ns %}{{ ns.me.me['b'] }}{{ ns.z }}",
    "{% set a = 'x' ~ n %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ [a, b, c, b + b, c[1:] + a] }}",
    "{% set t %} a{{ n }} {% set inner = 1 %}{% endset %}[{{ t }}{{ inner }}]{% set t | trim | upper %} b {% endset %}"
    "{{ t }}",
    "{% for x in xs %}{% set t %}a{% if x == 1 %}{% break %}{% endif %}{% endset %}{{ t }}{% endfor %}",
    "{% filter upper | replace('A', n) %}ab{% endfilter %}{% with n = 1, m = n %}{{ n }}{{ m }}{% endwith %}{{ n }}",
    "{% generation %}a{% set q = 1 %}{{ n }}{% endgeneration %}{{ q }}",
    "{% macro f(a, b=a ~ '!', c=n) %}{{ [a, b, c] }}{% endmacro %}{{ f(1) }}{{ f(1, c=2) }}"
    "{{ f() }}{{ f(1, u) | length }}",
    "{% macro f(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(1, 2, 3, z=4) }}{{ f(*xs, **{'a': 1}) }}",
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{{ g() }}{% endmacro %}{% macro g() %}.{% endmacro %}{{ f(100) }}",
    "{% macro f() %}{{ v }}{{ x }}{% set v = 9 %}{% endmacro %}{% set v = 1 %}{% for x in xs %}{{ f() }}{% endfor %}"
    "{% set v = 2 %}{{ f() }}{{ v }}",
    "{% macro f() %}[{{ n }}]{% endmacro %}{{ f() }}{% set n = 1 %}{{ f() }}",
    "{% for x in xs %}{% macro f() %}{{ x }}{{ loop.index }}{% endmacro %}{{ f() }}{% endfor %}{{ f is defined }}",
    "{% macro f(t) %}<{{ caller(t, 2) }}>{% endmacro %}{% call(a, b, c=3) f('x') %}{{ [a, b, c, n] }}{% endcall %}",
    "{% macro f() %}{{ caller() if caller else 'alone' }}{% endmacro %}{{ f() }}{% call f() %}in{% endcall %}",
    "{% set j = joiner('|') %}{% for x in xs %}{{ j() }}{{ x }}{% endfor %}{% set é = 1 %}{{ é }}",
    "{% if false %}{{ n | nope }}{{ n is nope }}{% endif %}{{ 1 if true else n | nope }}",
]

# One a line. Jinja2 raises for each, and so must we.
ERRORS = r"""
{{ u.x }}
{{ u[0] }}
{{ u + 1 }}
{{ u() }}
{{ u < 1 }}
{{ u | int }}
{{ u | tojson }}
{{ u in s }}
{{ -s }}
{{ s + 1 }}
{{ s + xs }}
{{ s + none }}
{{ xs + (1,) }}
{{ n / 0 }}
{{ n % 0 }}
{{ 1.5 // 0 }}
{{ 0 ** -n }}
{{ s < 1 }}
{{ 1 in n }}
{{ 1 in nothing }}
{{ xs in d }}
{{ {xs: 1} }}
{{ d.get(xs) }}
{{ d.get('a', default=1) }}
{{ nothing[1:] }}
{{ d[1:] }}
{{ xs[::0] }}
{{ xs['a':] }}
{{ n | length }}
{{ nothing | length }}
{{ xs | select | length }}
{{ xs | select | last }}
{{ xs | select | tojson }}
{{ d.keys() | tojson }}
{{ xs | items | list }}
{{ [1, 'a'] | sort }}
{{ [xs] | unique | list }}
{{ xs | map('nope') | list }}
{{ s | trim(1) }}
{{ s | trim(' ', 2) }}
{{ s | replace('a') }}
{{ n | indent }}
{{ xs.append(1) }}
{{ d.update({}) }}
{{ xs.index(9) }}
{{ s.index('z') }}
{{ s.split('') }}
{{ s.startswith(['a']) }}
{{ ''.join(xs) }}
{{ '{} {}'.format(1) }}
{{ '{'.format() }}
{{ '%s %s' % 1 }}
{{ '%d' % s }}
{{ 'x' % n }}
{{ range(100001) | length }}
{{ range(1.0) }}
{{ raise_exception('no') }}
{{ n | nope }}
{{ n is nope }}
{% if false %}{% for x in xs %}{{ x | nope }}{% endfor %}{% endif %}
{% if true %}{{ n | nope }}{% endif %}
{% for x in n %}{% endfor %}
{% for x in nothing %}{% endfor %}
{% for a, b in xs %}{% endfor %}
{% for x in xs %}{% set loop = 1 %}{% endfor %}
{% set a, b = xs %}
{% set d.x = 1 %}
{% set true = 1 %}
{% set ns = namespace() %}{% set ns._x = 1 %}
{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}
{% macro f(a) %}{% endmacro %}{{ f(1, a=2) }}
{% macro f(a=1, b) %}{% endmacro %}
{% macro f(a, a) %}{% endmacro %}
{% macro f() %}{% endmacro %}{% call f() %}{% endcall %}
{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}
{% for x in xs %}{% macro f() %}{% break %}{% endmacro %}{% endfor %}
{% filter length %}a{% endfilter %}
{% break %}
{% if true %}
{% endif %}
{% if true %}{% endfor %}
{% if 1 if 2 else 3 %}{% endif %}
{% do xs %}
{% %}
{% raw %}a
{# a
{{ 1
{{ }}
{{ 1 2 }}
{{ 01 }}
{{ (1 }}
{{ 1) }}
{{ 'a }}
{{ '\x4' }}
{{ 1 ! 2 }}
{{ n not 2 }}
{{ dict(a=1, 2) }}
{{ dict(a=1, a=2) }}
{{ n is odd is true }}
"""

# One a line. Jinja2 renders each, and we must say that we cannot.
UNSUPPORTED = r"""
{{ 2 ** 64 }}
{{ huge + 1 }}
{{ d.items }}
{{ xs | select }}
{{ range(3) }}
{{ ms | groupby('r') }}
{{ s | urlencode }}
{{ s.swapcase() }}
{{ n.real }}
{{ '{:,}'.format(n) }}
{{ '%c' % 65 }}
{{ (s | safe).replace('l', '<') }}
{{ cycler(1, 2).next() }}
{% for x in xs recursive %}{% endfor %}
{% block b %}{% endblock %}
{% set ns = namespace() %}{% for x in xs %}{% set ns.l = loop %}{% endfor %}{{ ns.l.index }}
{% set ns = namespace() %}{% for x in xs %}{% macro f() %}{% endmacro %}{% set ns.f = f %}{% endfor %}{{ ns.f() }}
"""
