// A profile's samples, and the sums of those that were chosen.

/**
 * @typedef {object} Choice
 * @property {TraceEvent} event
 * @property {boolean[]} threads
 * @property {number} from
 * @property {number} to Both are edges of slices.
 */

class Costs {
    /** @param {number} length */
    constructor(length) {
        this.weight = new Float64Array(length);
        this.samples = new Float64Array(length);
    }

    /**
	 * @param {number} index
	 * @param {Costs} costs
	 * @param {number} from The index in those.
	 */
    add(index, costs, from) {
        this.weight[index] += costs.weight[from];
        this.samples[index] += costs.samples[from];
    }
}

/** @typedef {{ofStack: Costs, ofCall: Costs, self: Costs, total: Costs}} Sums */

class Samples {
    /** @param {ProfileData} data */
    constructor(data) {
        this.data = data;
        this.end = (Math.floor(data.duration / data.slice) + 1) * data.slice;

        const [back, frame] = unpack(data.calls, 2);
        const parent = new Int32Array(back);
        const [firstChild, sibling] = [new Int32Array(back.length), new Int32Array(back.length)];
        for (let call = back.length - 1; call > 0; call--) {
            parent[call] = call - parent[call];
            sibling[call] = firstChild[parent[call]];
            firstChild[parent[call]] = call;
        }
        this.calls = {parent, frame: new Int32Array(frame), firstChild, sibling};
        this.isOutermost = this.findOutermost();

        const [steps, selves, thread, event] = unpack(data.stacks, 4);
        const call = new Int32Array(accumulate(steps));
        const self = call.map((each, index) => frame[each] + signed(selves[index]));
        this.stacks = {call, self, thread: new Int32Array(thread), event: new Int32Array(event)};

        const [stack, last, before, samples, weight] = unpack(data.cells, 5);
        [stack, last, samples, weight].forEach(accumulate);
        this.cells = {stack: new Int32Array(stack), last, before, samples, weight};
    }

    /** Marks the calls that are not within one of the same function, so that each counts once. */
    findOutermost() {
        const {parent, frame, firstChild, sibling} = this.calls;
        const marks = new Uint8Array(parent.length);
        const open = new Int32Array(this.data.frames.length);
        for (let call = firstChild[0]; call;) {
            marks[call] = open[frame[call]]++ ? 0 : 1;
            let next = firstChild[call];
            for (; !next && call; call = parent[call]) {
                open[frame[call]]--;
                next = sibling[call];
            }
            call = next;
        }
        return marks;
    }

    /**
	 * Visits the cells of these events and threads, with the times that each covers.
	 * @param {number[]} events
	 * @param {boolean[]} threads
	 * @param {(cell: number, start: number, end: number) => void} visit
	 */
    eachCell(events, threads, visit) {
        const {stack, last, before} = this.cells;
        const {event, thread} = this.stacks;
        const slice = this.data.slice;
        for (let cell = 0; cell < stack.length; cell++) {
            if (threads[thread[stack[cell]]] && events.includes(event[stack[cell]]))
                visit(cell, (last[cell] - before[cell]) * slice, (last[cell] + 1) * slice);
        }
    }

    /**
	 * @param {Choice} choice
	 * @returns {Sums}
	 */
    sum({event, threads, from, to}) {
        const {calls, stacks, cells, isOutermost} = this;
        const [ofStack, ofCall] = [new Costs(stacks.call.length), new Costs(calls.frame.length)];
        const [self, total] = [0, 1].map(() => new Costs(this.data.frames.length));
        if (event.heap && event.heap !== 'alloc')
            from = 0;
        this.eachCell(event.parts.map(([id]) => id), threads, (cell, start, end) => {
            const part = (Math.min(end, to) - Math.max(start, from)) / (end - start);
            if (part > 0) {
                ofStack.weight[cells.stack[cell]] += part * cells.weight[cell];
                ofStack.samples[cells.stack[cell]] += cells.samples[cell];
            }
        });
        for (let stack = 0; stack < stacks.call.length; stack++) {
            ofCall.add(stacks.call[stack], ofStack, stack);
            self.add(stacks.self[stack], ofStack, stack);
        }
        for (let call = calls.frame.length - 1; call > 0; call--) {
            ofCall.add(calls.parent[call], ofCall, call);
            if (isOutermost[call])
                total.add(calls.frame[call], ofCall, call);
        }
        return {ofStack, ofCall, self, total};
    }

    /**
	 * @param {TraceEvent} live
	 * @param {boolean[]} threads
	 * @param {number} time The edge of a slice.
	 */
    liveAt(live, threads, time) {
        let bytes = 0;
        this.eachCell([live.parts[0][0]], threads,
            (cell, _, end) => bytes += end <= time ? this.cells.weight[cell] : 0);
        return bytes;
    }

    /**
	 * The weight of the stacks that have any of these frames.
	 * @param {Sums} sums
	 * @param {boolean[]} matches
	 */
    weighMatches(sums, matches) {
        const {parent, frame} = this.calls;
        const isWithin = new Uint8Array(parent.length);
        let weight = 0;
        for (let call = 1; call < parent.length; call++) {
            isWithin[call] = isWithin[parent[call]];
            if (!isWithin[call] && matches[frame[call]]) {
                isWithin[call] = 1;
                weight += sums.ofCall.weight[call];
            }
        }
        return weight;
    }

    /** @param {number} stack The call whose self cost it is: for a wait, not the innermost. */
    selfCall(stack) {
        let call = this.stacks.call[stack];
        while (this.calls.frame[call] !== this.stacks.self[stack])
            call = this.calls.parent[call];
        return call;
    }
}
