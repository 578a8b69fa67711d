// The rows of the timeline: use of the CPU and other events, spans, counters and markers.

/**
 * The times that are in sight, and where they are drawn.
 * @typedef {{from: number, to: number, left: number, width: number}} Scale
 */

/**
 * @typedef {object} Lane
 * @property {string} name
 * @property {number} height
 * @property {number[]} stops The times that the keyboard can jump to.
 * @property {(pen: CanvasRenderingContext2D, scale: Scale) => string} draw From y = 0. It returns
 *     a remark on its scale.
 * @property {(time: number, reach: number, y?: number) => ?Finding} find
 */

/**
 * What to tell of a place, and the time and the heap's event that a click there chooses.
 * @typedef {{lines: string[], range?: [number, number], heap?: TraceEvent['heap']}} Finding
 */

const SPAN_HEIGHT = 15;
const MOST_SPAN_ROWS = 6;
const STATES = [
    {name: '', hue: 18}, {name: 'running', hue: 18}, {name: 'blocked', hue: 208},
    {name: 'waiting for a CPU', hue: 48}
];

/** @type {(scale: Scale, time: number) => number} */
const xOf = (scale, time) =>
    scale.left + scale.width * (time - scale.from) / (scale.to - scale.from);

/**
 * An event's weight in each of equal parts of the time in sight.
 * @param {Samples} samples
 * @param {number} event
 * @param {boolean[]} threads
 * @param {Scale} scale
 * @param {number} count
 */
function binsOf(samples, event, threads, scale, count) {
    const bins = new Float64Array(count);
    const each = (scale.to - scale.from) / count;
    samples.eachCell([event], threads, (cell, start, end) => {
        const [first, last] = [(start - scale.from) / each, (end - scale.from) / each];
        const density = samples.cells.weight[cell] / (last - first);
        for (let bin = Math.max(Math.floor(first), 0); bin < Math.min(last, count); bin++)
            bins[bin] += density * (Math.min(last, bin + 1) - Math.max(first, bin));
    });
    return bins;
}

/**
 * @param {Samples} samples
 * @param {TraceEvent} event
 * @param {boolean[]} threads
 * @returns {Lane}
 */
function eventLane(samples, event, threads) {
    const height = 54;
    const isCpu = event.isTime && !event.hasIntervals;
    let [from, to, each, weight, taken] = [0, 0, 1, 0, 0];
    /** @type {Float64Array[]} For each part of the event, its weight a nanosecond. */
    let rates = [];
    /** @param {number} rate */
    const say = rate => event.isTime ? `${rate.toFixed(2)} ${isCpu ? 'CPUs' : 'threads'}` :
                                       `${(event.heap ? saySize : sayCount)(rate * 1e9)}/s`;
    samples.eachCell(isCpu ? [event.parts[0][0]] : [], threads, cell => {
        weight += samples.cells.weight[cell];
        taken += samples.cells.samples[cell];
    });
    const period = weight / (taken || 1);
    /** @param {Scale} scale */
    const measure = scale => {
        // Bins of a few samples would show the beat of the sampling, and not the program.
        const least = Math.max(8 * period, samples.data.slice);
        const count = Math.ceil(clamp((scale.to - scale.from) / least, 1, scale.width / 3));
        [from, to, each] = [scale.from, scale.to, (scale.to - scale.from) / count];
        rates = event.parts.map(
            ([id]) => binsOf(samples, id, threads, scale, count).map(sum => sum / each));
    };
    return {
        name: isCpu ? 'CPU use' : event.name,
        height,
        stops: [],
        draw(pen, scale) {
            if (scale.from !== from || scale.to !== to)
                measure(scale);
            const tops = rates[0].map((_, bin) => rates.reduce((sum, of) => sum + of[bin], 0));
            const most = Math.max(...tops, event.isTime ? 1 : 1e-9);
            for (let part = rates.length; part--;) {
                pen.fillStyle = tint(STATES[event.parts[part][1]].hue, 1, -5);
                pen.beginPath();
                tops.forEach((top, bin) => {
                    pen.rect(xOf(scale, from + bin * each), height, scale.width / tops.length,
                        -height * top / most);
                    tops[bin] -= rates[part][bin];
                });
                pen.fill();
            }
            return `0 to ${say(most)}`;
        },
        find(time) {
            const bin = clamp(Math.floor((time - from) / each), 0, rates[0].length - 1);
            const parts = event.parts.map(
                ([, state], part) => `${say(rates[part][bin])} ${STATES[state].name}`);
            return {lines: [event.name, ...parts]};
        },
    };
}

/**
 * @param {Hits[]} hits
 * @param {number} time
 * @param {number} reach
 */
function nearestHits(hits, time, reach) {
    const near = hits.filter(each => Math.abs(each[0] - time) <= reach);
    return near.sort((a, b) => Math.abs(a[0] - time) - Math.abs(b[0] - time))[0];
}

/** @type {(name: string, hits: Hits[]) => Lane} */
const markerLane = (name, hits) => ({
    name,
    height: SPAN_HEIGHT,
    stops: hits.map(([time]) => time),
    draw(pen, scale) {
        const most = hits.reduce((count, each) => Math.max(count, each[3]), 1);
        pen.fillStyle = styled('accent');
        for (const [time, , , count] of hits)
            pen.fillRect(xOf(scale, time), SPAN_HEIGHT - 1, 1.5, -3 - 10 * count / most);
        return '';
    },
    find(time, reach) {
        const found = nearestHits(hits, time, reach);
        if (!found)
            return null;
        const more = found[3] > 1 ? `and ${sayCount(found[3] - 1)} more` : '';
        return {lines: [name, found[2], more]};
    },
});

/** @type {(name: string, hits: Hits[]) => Lane} */
const counterLane = (name, hits) => {
    const height = 32;
    const least = hits.reduce((value, each) => Math.min(value, each[4]), 0);
    const most = hits.reduce((value, each) => Math.max(value, each[5]), least + 1);
    /** @param {number} value */
    const yOf = value => height - 1 - (height - 2) * (value - least) / (most - least);
    return {
        name,
        height,
        stops: hits.map(([time]) => time),
        draw(pen, scale) {
            pen.beginPath();
            hits.forEach(([time, , , , low, high, last], index) => {
                const next = index + 1 < hits.length ? hits[index + 1][0] : scale.to;
                for (const value of [low, high, last])
                    pen.lineTo(xOf(scale, time), yOf(value));
                pen.lineTo(xOf(scale, Math.max(next, time)), yOf(last));
            });
            pen.strokeStyle = styled('better');
            pen.lineJoin = 'round';
            pen.stroke();
            return `${sayCount(least)} to ${sayCount(most)}`;
        },
        find(time) {
            const found = hits.filter(each => each[0] <= time).pop();
            if (!found)
                return null;
            const [, , , count, low, high, last] = found;
            const spread = `${sayCount(low)} to ${sayCount(high)} in ${count} readings`;
            return {lines: [name, sayCount(last), count > 1 ? spread : '']};
        },
    };
};

/**
 * Puts each span in the first row that is free; those that find none share the last.
 * @param {Span[]} spans In the order of their beginnings.
 */
function rowsOf(spans) {
    /** @type {number[]} */
    const ends = [];
    return spans.map(([time, , , length]) => {
        const free = ends.findIndex(end => end <= time);
        const row = free >= 0 ? free : Math.min(ends.length, MOST_SPAN_ROWS - 1);
        ends[row] = Math.max(ends[row] || 0, time + length);
        return row;
    });
}

/**
 * @param {string} name
 * @param {Span[]} spans
 * @param {(index: number) => string} whose
 * @returns {Lane}
 */
function spanLane(name, spans, whose) {
    const rows = rowsOf(spans);
    const hue = 130 + hashOf(name) % 70;
    return {
        name,
        height: SPAN_HEIGHT * (rows.reduce((most, row) => Math.max(most, row), 0) + 1),
        stops: spans.map(([time]) => time),
        draw(pen, scale) {
            const [fill, ink] = [tint(hue, 0.7, -6), styled('text')];
            spans.forEach(([time, , text, length], index) => {
                if (time > scale.to || time + length < scale.from)
                    return;
                const left = xOf(scale, Math.max(time, scale.from));
                const width = xOf(scale, Math.min(time + length, scale.to)) - left;
                const y = rows[index] * SPAN_HEIGHT;
                pen.fillStyle = fill;
                pen.fillRect(left, y, Math.max(width - 1, 1), SPAN_HEIGHT - 1);
                pen.fillStyle = ink;
                drawLabel(pen, text, left + 3, y + SPAN_HEIGHT / 2, width - 6);
            });
            return '';
        },
        find(time, reach, y) {
            /** @param {number} slack */
            const within = slack =>
                spans
                    .filter(([start, , , length], index) => time >= start - slack &&
                            time <= start + length + slack &&
                            (y === undefined || rows[index] === Math.floor(y / SPAN_HEIGHT)))
                    .pop();
            const found = within(0) || within(reach);
            if (!found)
                return null;
            const [start, , text, length, isOpen] = found;
            const known = sayDuration(length) + (isOpen ? ', and never ended' : '');
            const lasted = isOpen && !length ? 'its return was not seen' : known;
            const lines = [name === text ? '' : name, text, lasted, whose(spans.indexOf(found))];
            return {lines, range: [start, start + length]};
        },
    };
}

/**
 * @param {Samples} samples
 * @param {Choice} choice
 */
function lanesFor(samples, {event, threads}) {
    const data = samples.data;
    const cpu = data.events.find(each => each.isTime && !each.hasIntervals);
    const shown = cpu && !(event.isTime && event.parts.some(([, state]) => state <= 1)) ?
        [cpu, event] :
        [event];
    const lanes = shown.filter(each => data.cells && (!each.heap || each.heap === 'alloc'))
                      .map(each => eventLane(samples, each, threads));
    if (data.heap)
        lanes.unshift(heapLane(samples, data.heap, threads));
    const waits = {name: 'longest waits', isCounter: false, hits: [], spans: data.waits};
    for (const {name, isCounter, ...track} of [...data.tracks, waits]) {
        // A counter is one value, whichever thread set it.
        const hits = track.hits.filter(each => isCounter || each[1] < 0 || threads[each[1]]);
        const spans = track.spans.filter(each => threads[each[1]]);
        if (spans.length)
            lanes.push(spanLane(name, spans, index => threadName(data, spans[index][1])));
        if (hits.length)
            lanes.push((isCounter ? counterLane : markerLane)(
                track.spans.length ? `${name}, all beginnings` : name, hits));
    }
    return lanes;
}
