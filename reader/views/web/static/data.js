// What tr writes into a page, and how it is read. The files of this folder become one script.
// Times are nanoseconds from the start of the trace.
'use strict';

/** @typedef {[name: string, kind: number, dso: string, detail: string]} FrameName */
/** @typedef {{warnings: string[], notes: string[]}} Notices */

/** @typedef {[time: number, thread: number, text: string, count: number, ...of: number[]]} Hits */
/** @typedef {[time: number, thread: number, text: string, length: number, open: boolean]} Span */

/** @typedef {[time: number, length: number, command: string, cpuTime: number]} Program */
/** @typedef {[name: string, pid: number, host: string, programs: Program[]]} Process */

/**
 * @typedef {object} Track
 * @property {string} name
 * @property {boolean} isCounter Its hits then end in the least, the most and the last value.
 * @property {Hits[]} hits The thread is -1 where those of several were merged.
 * @property {Span[]} spans
 */

/**
 * @typedef {object} TraceEvent
 * @property {string} name
 * @property {string} what
 * @property {boolean} isTime
 * @property {boolean} hasIntervals
 * @property {''|'alloc'|'peak'|'leak'|'live'} heap Its weights are bytes, and its samples count
 *     allocations, in HeapData's `callParts`. The cells of `live` are changes, which sum to what is
 *     live.
 * @property {[id: number, state: number][]} parts The recorded events that it is the sum of.
 * @property {string[]} warnings
 */

/**
 * @typedef {object} HeapData
 * @property {number} from
 * @property {number} to Nothing is known of the heap outside these times.
 * @property {number} peak
 * @property {number} peakTime
 * @property {number} runs With several, the event `peak` is the sum of a peak of each.
 * @property {boolean} isSampled So its figures are estimates.
 * @property {number} callParts So many make one allocation.
 * @property {string} live Packed: ±time, ±bytes from then on.
 * @property {string} resident The same.
 */

/**
 * @typedef {object} ProfileData
 * @property {'profile'} kind
 * @property {string[]} command
 * @property {string} host
 * @property {string} cpu
 * @property {string} date
 * @property {number} duration
 * @property {number} slice
 * @property {FrameName[]} frames
 * @property {number} functionCount The frames from here on are not functions.
 * @property {[comm: string, pid: number, tid: number, host: string][]} threads
 * @property {TraceEvent[]} events
 * @property {string} calls Packed: how far back the parent is, the frame.
 * @property {string} stacks Packed: ±call, ±self frame from the call's, thread, event.
 * @property {string} cells Packed: ±stack, ±last slice, slices before that, ±samples, ±weight.
 * @property {Track[]} tracks
 * @property {Span[]} waits The longest of those whose lock or waker is known.
 * @property {Process[]} processes Empty if there is only one.
 * @property {HeapData} [heap]
 */

/**
 * As `tr diff --format json` has it.
 * @typedef {object} DiffRow
 * @property {number} old
 * @property {number} new
 * @property {?number} change_pct
 * @property {?number} ci_low_pct
 * @property {?number} ci_high_pct
 * @property {string} verdict
 * @property {?string} [symbol]
 * @property {?string} [dso]
 * @property {string} [comm]
 * @property {string} [srcline]
 * @property {string} [detail]
 * @property {string} [name]
 * @property {string} [measure]
 * @property {string[]} [path]
 * @property {number} [runs_to_settle]
 * @property {boolean} [fails_gate]
 * @property {boolean} [with_inlined_callees]
 */

/**
 * Its parent, its frame, the old and the new cost, the interval, the verdict.
 * @typedef {[number, number, number, number, ?number, ?number, string]} DiffCall
 */

/**
 * @typedef {object} DiffData
 * @property {'diff'} kind
 * @property {string[][]} commands
 * @property {string} sentence
 * @property {Notices} method
 * @property {boolean} isHeap
 * @property {boolean} byTotal
 * @property {number} percentLimit
 * @property {number} leastPercent
 * @property {number} mostCallers
 * @property {FrameName[]} frames
 * @property {DiffCall[]} callees
 * @property {DiffCall[]} callers
 * @property {{event: string, unit: string, per: string, total: DiffRow, rows: DiffRow[],
 *     markers: DiffRow[]}} comparison
 */

// All but the breaks in a warning of several lines.
const CONTROLS = /[^\n -~\x80-\uffff]|\n(?! {2})/g;

const FRAME_KINDS = ['other', 'program', 'library', 'kernel', 'JIT'];

/** @param {string} control As the terminal shows it. tr has dealt with all that is not ASCII. */
function escaped(control) {
    return `\\x${control.charCodeAt(0).toString(16).padStart(2, '0')}`;
}

/** @param {any} group An array or an object, whose strings are changed in place. */
function makePrintable(group) {
    for (const key of Array.isArray(group) ? group.keys() : Object.keys(group)) {
        const value = group[key];
        if (typeof value === 'string')
            group[key] = value.replace(CONTROLS, escaped);
        else if (value && typeof value === 'object')
            makePrintable(value);
    }
}

/** @returns {(ProfileData|DiffData) & Notices} */
function readData() {
    const {calls, stacks, cells, ...rest} = JSON.parse(byId('data').textContent || '');
    makePrintable(rest);
    return {calls, stacks, cells, ...rest};
}

/**
 * Reads what packed_uint() wrote, into columns. Sums stay exact beyond 32 bits.
 * @param {string} text
 * @param {number} width The numbers in a row.
 */
function unpack(text, width) {
    const alphabet = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/';
    const digits =
        new Uint8Array(128).map((_, code) => alphabet.indexOf(String.fromCharCode(code)));
    const bytes = new TextEncoder().encode(text);
    let count = 0;
    for (let at = 0; at < bytes.length; at++)
        count += 1 - (digits[bytes[at]] >> 5);
    const columns = Array.from({length: width}, () => new Float64Array(count / width));
    for (let at = 0, row = 0; at < bytes.length; row++) {
        for (let column = 0; column < width; column++) {
            let value = 0;
            for (let digit = 32, scale = 1; digit >= 32; scale *= 32) {
                digit = digits[bytes[at++]];
                value += (digit & 31) * scale;
            }
            columns[column][row] = value;
        }
    }
    return columns;
}

/** @param {number} zigzag */
function signed(zigzag) {
    return zigzag % 2 ? -(zigzag + 1) / 2 : zigzag / 2;
}

/** @param {Float64Array} column Of signed differences, which become the values. */
function accumulate(column) {
    for (let i = 0, value = 0; i < column.length; i++)
        column[i] = value += signed(column[i]);
    return column;
}
