// The heap's row of the timeline: the bytes that are live, their peak, and the resident size.

const HEAP_HUE = 168;

/**
 * @param {string} text Packed, as HeapData has it.
 * @returns {{time: Float64Array, bytes: Float64Array}}
 */
function readCurve(text) {
    const [time, bytes] = unpack(text, 2).map(accumulate);
    return {time, bytes};
}

/** @typedef {ReturnType<typeof readCurve>} Curve */

/**
 * What some threads had allocated and was still live, at the end of each slice that changed it.
 * @param {Samples} samples
 * @param {TraceEvent} live
 * @param {boolean[]} threads
 * @returns {Curve}
 */
function curveOfThreads(samples, live, threads) {
    /** @type {Map<number, number>} */
    const changes = new Map();
    samples.eachCell([live.parts[0][0]], threads,
        (cell, _, end) => changes.set(end, (changes.get(end) || 0) + samples.cells.weight[cell]));
    const time = Float64Array.from(changes.keys()).sort();
    let sum = 0;
    return {time, bytes: time.map(end => sum += Number(changes.get(end)))};
}

/** @type {(curve: Curve, time: number) => number} */
const bytesAt = (curve, time) => {
    const next = curve.time.findIndex(each => each > time);
    return curve.bytes[(next < 0 ? curve.time.length : next) - 1] || 0;
};

/** @type {(curve: Curve, scale: Scale) => number} */
const mostInSight = (curve, {from, to}) => curve.bytes.reduce(
    (most, bytes, at) =>
        curve.time[at] >= from && curve.time[at] <= to ? Math.max(most, bytes) : most,
    bytesAt(curve, from));

/**
 * @param {Samples} samples
 * @param {HeapData} heap
 * @param {boolean[]} threads
 * @returns {Lane}
 */
function heapLane(samples, heap, threads) {
    const [height, headroom] = [96, 16];
    const {events, slice} = samples.data;
    const live = /** @type {TraceEvent} */ (events.find(event => event.heap === 'live'));
    // The peak and the resident size are of no one thread.
    const isWhole = threads.every(Boolean);
    const curve = isWhole ? readCurve(heap.live) : curveOfThreads(samples, live, threads);
    const resident = readCurve(isWhole ? heap.resident : '');
    const hasPeak = isWhole && heap.peak > 0;
    const isPeakOffered = heap.runs === 1 && events.some(event => event.heap === 'peak');
    const peak = `peak ${saySize(heap.peak)}`;
    return {
        name: 'Heap',
        height,
        stops: hasPeak ? [heap.peakTime] : [],
        draw(pen, scale) {
            const most = Math.max(mostInSight(curve, scale), mostInSight(resident, scale), 1);
            /** @param {number} bytes */
            const yOf = bytes => height - (height - headroom) * bytes / most;
            /** @param {Curve} steps */
            const follow = ({time, bytes}) => {
                pen.beginPath();
                time.forEach((at, index) => {
                    const next = index + 1 < time.length ? time[index + 1] : heap.to;
                    for (const edge of [at, next])
                        pen.lineTo(xOf(scale, Math.min(edge, heap.to)), yOf(bytes[index]));
                });
            };
            follow(curve);
            // A spike may be far narrower than a pixel, and only its outline shows.
            pen.fillStyle = pen.strokeStyle = tint(HEAP_HUE, 0.7, -14);
            pen.stroke();
            pen.lineTo(xOf(scale, heap.to), height);
            pen.lineTo(xOf(scale, curve.time[0]), height);
            pen.fill();
            follow(resident);
            pen.strokeStyle = styled('better');
            pen.stroke();
            if (hasPeak) {
                const x = xOf(scale, heap.peakTime);
                const isLate = x > scale.left + scale.width / 2;
                pen.fillStyle = styled('text');
                pen.fillRect(x - 0.5, 2, 1, height);
                pen.textAlign = isLate ? 'right' : 'left';
                pen.fillText(peak, x + (isLate ? -5 : 5), 7);
            }
            return `0 to ${saySize(most)}`;
        },
        find(time, reach) {
            if (time < heap.from || time - reach > heap.to)
                return null;
            const end = (Math.floor(time / slice) + 1) * slice;
            const rss = bytesAt(resident, time) ? `RSS ${saySize(bytesAt(resident, time))}` : '';
            if (hasPeak && isPeakOffered && Math.abs(time - heap.peakTime) <= reach)
                return {lines: ['Heap', peak, rss], range: [0, samples.end], heap: 'peak'};
            const bytes = samples.liveAt(live, threads, end);
            return {lines: ['Heap', `${saySize(bytes)} live`, rss], range: [0, end], heap: 'live'};
        },
    };
}

/** @type {(heap?: HeapData) => [color: string, meaning: string][]} */
const heapLegend = heap => {
    /** @type {[string, string][]} */
    const entries = [[tint(HEAP_HUE, 0.7, -14), 'live heap'], [styled('better'), 'RSS']];
    return heap ? entries.slice(0, heap.resident ? 2 : 1) : [];
};
