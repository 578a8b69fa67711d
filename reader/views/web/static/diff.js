// The page of a comparison. Orange and blue are told apart with any kind of colour blindness, and
// a sign says the same again.

/** @type {Record<string, {tone: string, sign: string, hue: number}|undefined>} */
const SIGNIFICANT = {};
SIGNIFICANT.slower = SIGNIFICANT.new = {
    tone: 'worse',
    sign: '▲ ',
    hue: 27
};
SIGNIFICANT.faster = SIGNIFICANT.gone = {
    tone: 'better',
    sign: '▼ ',
    hue: 208
};

/** @type {Record<string, string>} */
const MEASURES = {
    hits: 'hits',
    span_total: 'all spans',
    span_mean: 'mean span'
};

/** @type {Record<string, string>} */
const HEAP_VERDICTS = {
    slower: 'more',
    faster: 'less'
};

/** @param {?number} percent */
function sayChange(percent) {
    if (percent === null || !isFinite(percent))
        return '-';
    if (percent >= 9900)
        return `${Number((percent / 100 + 1).toPrecision(3))}x`;
    if (Math.abs(percent) < 0.05)
        return '0.0%';
    return `${percent > 0 ? '+' : ''}${percent.toFixed(Math.abs(percent) < 999.95 ? 1 : 0)}%`;
}

/**
 * @param {?number} low
 * @param {?number} high
 */
function sayInterval(low, high) {
    if (low === high)
        return low === null ? '-' : 'exact';
    return `${sayChange(low)} ${high === null ? 'or more' : `to ${sayChange(high)}`}`;
}

/** @type {(hue: number, isOwn: boolean) => string} */
const changeColor = (hue, isOwn) =>
    isOwn ? tint(hue, 1.15, -5) : tint(hue, 0.75, isDark() ? 9 : 11);

/** @param {DiffRow} row */
function toneOf(row) {
    return (SIGNIFICANT[row.verdict] || {tone: 'plain'}).tone;
}

/** @param {DiffRow} row */
function subjectOf(row) {
    return row.name || row.srcline || row.comm || row.symbol || row.dso || '';
}

/** @param {DiffRow} row From a quarter to four times the old cost. */
function intervalCell(row) {
    /** @param {?number} percent */
    const place = percent =>
        percent === null ? 100 : clamp(50 + 25 * Math.log2(1 + percent / 100), 0, 100);
    const [line, dot] = [make('i', ''), make('b', '')];
    const low = place(row.ci_low_pct);
    line.style.left = `${low}%`;
    line.style.width = `${place(row.ci_high_pct) - low}%`;
    dot.style.left = `${place(row.change_pct)}%`;
    return make('td', toneOf(row), make('div', 'interval', line, dot));
}

/** @type {(verdict: string, isHeap: boolean) => string} */
const sayVerdict = (verdict, isHeap) => (isHeap && HEAP_VERDICTS[verdict]) || verdict;

/**
 * @param {DiffRow} row
 * @param {boolean} isHeap
 */
function verdictCell(row, isHeap) {
    const {sign} = SIGNIFICANT[row.verdict] || {sign: ''};
    const more = row.runs_to_settle ? ` (${row.runs_to_settle})` : row.fails_gate ? ', FAILS' : '';
    const cell = make('td', toneOf(row), sign + sayVerdict(row.verdict, isHeap) + more);
    if (row.runs_to_settle)
        cell.title = `About ${row.runs_to_settle} interleaved runs a side would settle it`;
    return cell;
}

/** @param {DiffRow} row */
function subjectCell(row) {
    const subject = subjectOf(row);
    const remarks = [
        MEASURES[row.measure || ''], row.symbol, row.detail, row.dso,
        row.with_inlined_callees && '(with callees that one build inlined)'
    ];
    const cell = nameCell(subject, remarks.filter(text => text && text !== subject).join(' '));
    if (row.path && row.path.length > 1) {
        const path = row.path.slice(Math.max(row.path.indexOf('main'), 0));
        const shown = path.length > 6 ? ['…', ...path.slice(-6)] : path;
        cell.append(make('small', 'path', `mostly by ${shown.join(' > ')}`));
    }
    return cell;
}

class DiffPage {
    /** @param {DiffData & Notices} data */
    constructor(data) {
        const {comparison, method} = data;
        const [before, after] =
            data.commands.map(words => words.join(' ').replace(/^\/bin\/sh -c /, ''));
        const [finding, ...figures] = data.sentence.split(': ');
        this.data = data;
        this.isInverted = false;
        this.isHeap = data.isHeap;
        this.sides =
            comparison.per === 'span' ? {old: 'Ordinary', new: 'Slow'} : {old: 'Old', new: 'New'};
        this.flame = new FlameGraph(data.frames, this.root());
        this.table = new Table('table', this.columns());
        new Table('markers', this.columns()).show(comparison.markers);

        showHeading(before === after ? before || 'Comparison' : `${before} → ${after}`,
            [`A comparison of ${comparison.event}`, ...method.notes]);
        byId('finding').append(
            make('strong', SIGNIFICANT[comparison.total.verdict] ? toneOf(comparison.total) : '',
                finding),
            ['', ...figures].join(': '));
        showNotices(data);
        byId('marker-section').hidden = !comparison.markers.length;
        byId('table-title').textContent = 'Changes';
        for (const option of byId('widths').querySelectorAll('option'))
            if (option.value === 'old' || option.value === 'new')
                option.label = this.sides[option.value].toLowerCase();
        byId('widths').addEventListener('change', () => this.flame.show(this.root(), true));
        byId('flame-status')
            .after(make('p', 'status',
                `Only significant changes are coloured. Frames under ${
                    data.leastPercent}% are left ` +
                    `out, and the inverted view ends at ${data.mostCallers} callers.`));
        this.flame.show(this.flame.root, false);
        this.search();
        this.redraw();
    }

    redraw() {
        this.flame.layOut();
        showLegend('legend', [
            [changeColor(27, true), `▲ ${sayVerdict('slower', this.isHeap)}`],
            [changeColor(208, true), `▼ ${sayVerdict('faster', this.isHeap)}`],
            [changeColor(27, false), 'pale: mostly below'], [tint(0, 0), 'same or unsure']
        ]);
    }

    /** @param {boolean} isInverted */
    invert(isInverted) {
        this.isInverted = isInverted;
        this.flame.show(this.root(), false);
    }

    search() {
        const {comparison: {total, rows: all}, frames, percentLimit, byTotal} = this.data;
        const matcher = matcherFor(inputById('search').value);
        const least = percentLimit / 100 * Math.max(total.old, total.new);
        /** @param {DiffRow} row */
        const matters = row => SIGNIFICANT[row.verdict] || Math.max(row.old, row.new) >= least;
        const rows = all.filter(row => !matcher || matcher(subjectOf(row)));
        const first = rows.filter(matters);
        this.flame.matches = matcher && frames.map(([name]) => matcher(name));
        this.flame.draw();
        byId('matched').textContent = matcher ? `${sayMany(rows.length, 'row')} matched` : '';
        byId('table-remark').textContent = byTotal ? 'with all that is called' : 'in self cost';
        this.table.show(
            [...first, ...rows.filter(row => !matters(row))], matcher ? FIRST_ROWS : first.length);
    }

    /**
	 * @param {number} cost
	 * @param {string} [measure] If it is a marker's.
	 */
    sayCost(cost, measure) {
        const unit = measure ? (measure === 'hits' ? 'count' : 'ns') : this.data.comparison.unit;
        if (unit === 'bytes')
            return saySize(cost);
        if (unit === 'count')
            return cost < 100 ? cost.toFixed(1) : sayCount(cost);
        return unit === 'ns' ? sayDuration(cost) : `${cost.toFixed(2)}%`;
    }

    root() {
        const calls = this.isInverted ? this.data.callers : this.data.callees;
        const widths = inputById('widths').value;
        /** @type {number[][]} */
        const children = calls.map(() => []);
        calls.forEach(([parent], call) => call && children[parent].push(call));
        const growth = (/** @type {number} */ call) => calls[call][3] - calls[call][2];
        /** @type {(call: number) => Frame} */
        const frameOf = call => {
            const [, id, before, after, low, high, verdict] = calls[call];
            const change = SIGNIFICANT[verdict];
            const below = children[call].reduce((sum, child) => sum + growth(child), 0);
            // Inverted, the frames below are callers, and all of the change is the first row's.
            const isOwn = this.isInverted ? call > 0 : below / growth(call) < 0.5;
            return {
                id: call ? id : -1,
                value: (widths === 'new' ? 0 : before) + (widths === 'old' ? 0 : after),
                sign: change && change.sign,
                expand: () => children[call].map(frameOf),
                color: () => change ? changeColor(change.hue, isOwn) : tint(0, 0),
                describe: () => [`${sayVerdict(verdict, this.isHeap)}: ${this.sayCost(before)} → ${
                                     this.sayCost(after)}`,
                    `${sayChange(100 * (after / before - 1))} (95% interval: ${
                        sayInterval(low, high)})`],
            };
        };
        return frameOf(0);
    }

    /** @returns {Column<DiffRow>[]} */
    columns() {
        /** @type {(title: string, side: 'old'|'new') => Column<DiffRow>} */
        const cost = (title, side) => ({
            title,
            width: 7,
            isNumber: true,
            key: row => row[side],
            cell: row => numberCell(this.sayCost(row[side], row.measure)),
        });
        /** @param {DiffRow} row */
        const ratio = row => row.change_pct === null ? Infinity : row.change_pct;
        /** @param {DiffRow} row */
        const textCell = row => make('td', '', sayInterval(row.ci_low_pct, row.ci_high_pct));
        return [
            cost(this.sides.old, 'old'),
            cost(this.sides.new, 'new'),
            {
                title: 'Change',
                width: 7.5,
                isNumber: true,
                key: ratio,
                cell: row => numberCell(sayChange(row.change_pct))
            },
            {title: '95% interval', width: 14, key: row => Number(row.ci_low_pct), cell: textCell},
            {title: '¼× to 4×', width: 12, key: ratio, cell: intervalCell},
            {
                title: 'Verdict',
                width: 10,
                key: row => row.verdict,
                cell: row => verdictCell(row, this.isHeap)
            },
            {title: 'Name', key: subjectOf, cell: subjectCell},
        ];
    }
}
