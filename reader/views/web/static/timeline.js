// The timeline: its axis, the range that is selected on it, the mouse and the keyboard.

const AXIS_HEIGHT = 20;
const LANE_GAP = 6;
const KEY_STEPS = 100;

/**
 * Seconds, with as many decimals as tell steps of that many nanoseconds apart.
 * @type {(time: number, step: number) => string}
 */
const saySeconds = (time, step) =>
    (time / 1e9).toFixed(clamp(9 - Math.floor(Math.log10(step) + 1e-9), 0, 9));

class Timeline {
    /**
	 * @param {number} end
	 * @param {number} slice The edges of a range are multiples of it.
	 * @param {(found?: ?Finding) => void} onRange With what was clicked, if that chose it.
	 */
    constructor(end, slice, onRange) {
        this.end = end;
        this.slice = slice;
        this.onRange = onRange;
        /** @type {Lane[]} */
        this.lanes = [];
        /** @type {(scale: Scale) => Lane[]} */
        this.lanesWithin = () => [];
        /** The times that `lanes` are for. */
        this.laidOut = '';
        /** @type {Scale} */
        this.scale = {from: 0, to: end, left: 0, width: 1};
        this.range = {from: 0, to: end};
        this.cursor = {time: 0, lane: 0};
        /** @type {?number} Where the selection began that is being made. */
        this.anchor = null;
        this.canvas = /** @type {HTMLCanvasElement} */ (byId('timeline'));
        this.listenToControls();
        this.listenToPointer();
    }

    listenToControls() {
        this.canvas.addEventListener('focus', () => this.draw());
        this.canvas.addEventListener('blur', () => this.draw());
        this.canvas.addEventListener('keydown', event => {
            if (!isShortcut(event) && this.lanes.length && this.press(event))
                event.preventDefault();
        });
        byId('magnify').addEventListener('click', () => this.magnify());
        byId('all-time').addEventListener('click', () => this.reset());
        for (const input of [inputById('from'), inputById('to')]) {
            input.addEventListener('change', () => {
                const from = Math.round(1e9 * Number(inputById('from').value));
                const to = Math.round(1e9 * Number(inputById('to').value || Infinity));
                input.setAttribute('aria-invalid', String(!(from < to)));
                if (from < to)
                    this.select(from, to);
            });
        }
    }

    listenToPointer() {
        /** @type {?number} */
        let pressedAt = null;
        /** @param {MouseEvent} event */
        const isDrag = event => pressedAt !== null && Math.abs(event.offsetX - pressedAt) > 3;
        this.canvas.addEventListener('pointerdown', event => {
            pressedAt = event.button ? null : event.offsetX;
            this.canvas.setPointerCapture(event.pointerId);
        });
        this.canvas.addEventListener('pointermove', event => {
            const found = pressedAt === null && this.findAt(event);
            showTip(found ? found.lines.filter(Boolean) : [], event);
            if (isDrag(event))
                this.mark(this.timeAt(Number(pressedAt)), this.timeAt(event.offsetX));
        });
        this.canvas.addEventListener('pointerup', event => {
            const found = this.findAt(event);
            if (isDrag(event))
                this.select(this.timeAt(Number(pressedAt)), this.timeAt(event.offsetX));
            else if (pressedAt !== null)
                this.selectFound(found);
            pressedAt = null;
        });
        this.canvas.addEventListener('pointercancel', () => {
            pressedAt = null;
            this.onRange();
        });
        this.canvas.addEventListener('pointerleave', () => showTip([]));
    }

    /** @param {number} x */
    timeAt(x) {
        const {from, to, left, width} = this.scale;
        return from + (to - from) * clamp((x - left) / width, 0, 1);
    }

    /** @param {MouseEvent} event */
    findAt(event) {
        const {from, to, left, width} = this.scale;
        let y = event.offsetY - AXIS_HEIGHT;
        for (const lane of this.lanes) {
            if (y >= 0 && y < lane.height && event.offsetX < left)
                return {lines: [lane.name]};
            if (y >= 0 && y < lane.height)
                return lane.find(this.timeAt(event.offsetX), 4 * (to - from) / width, y);
            y -= lane.height + LANE_GAP;
        }
        return null;
    }

    /**
	 * Shows a range, without yet filtering by it.
	 * @param {number} one
	 * @param {number} other
	 */
    mark(one, other) {
        const {slice, end, scale} = this;
        const from = clamp(Math.floor(Math.min(one, other) / slice) * slice, 0, end - slice);
        const to = clamp(Math.ceil(Math.max(one, other) / slice) * slice, from + slice, end);
        this.range = {from, to};
        if (from < scale.from || to > scale.to)
            Object.assign(scale, {from: 0, to: end});
        this.draw();
    }

    /**
	 * @param {number} one
	 * @param {number} other
	 */
    select(one, other) {
        this.mark(one, other);
        this.onRange();
    }

    /** @param {?Finding} found */
    selectFound(found) {
        const {from, to} = this.scale;
        const [start, end] = found && found.range || [from, to];
        // A moment of the heap keeps the magnification.
        this.mark(
            found && found.heap ? from : start, found && found.heap ? Math.min(end, to) : end);
        this.onRange(found);
    }

    magnify() {
        Object.assign(this.scale, this.range);
        this.cursor.time = this.range.from;
        this.draw();
    }

    reset() {
        this.anchor = null;
        this.select(0, this.end);
    }

    /** @param {(scale: Scale) => Lane[]} lanesWithin */
    show(lanesWithin) {
        this.lanesWithin = lanesWithin;
        this.laidOut = '';
        this.draw();
    }

    layOut() {
        const times = `${this.scale.from} ${this.scale.to}`;
        if (times !== this.laidOut)
            this.lanes = this.lanesWithin(this.scale);
        this.laidOut = times;
        this.cursor.lane = Math.max(Math.min(this.cursor.lane, this.lanes.length - 1), 0);
    }

    findAtCursor() {
        const reach = (this.scale.to - this.scale.from) / KEY_STEPS / 2;
        return this.lanes[this.cursor.lane].find(this.cursor.time, reach);
    }

    /**
	 * @param {number|undefined} time
	 * @param {boolean} selects
	 */
    moveTo(time, selects) {
        if (time === undefined)
            return;
        if (!selects || this.anchor === null)
            this.anchor = selects ? this.cursor.time : null;
        this.cursor.time = clamp(time, this.scale.from, this.scale.to);
        if (this.anchor !== null)
            this.select(this.anchor, this.cursor.time);
    }

    /** @param {KeyboardEvent} event Whether it meant something. */
    press({key, shiftKey}) {
        const {cursor, scale, lanes} = this;
        const step = (scale.to - scale.from) / KEY_STEPS;
        const [stops, before] = [lanes[cursor.lane].stops, this.findAtCursor()];
        /** @type {Record<string, () => unknown>} */
        const actions = {
            'ArrowLeft': () => this.moveTo(cursor.time - step, shiftKey),
            'ArrowRight': () => this.moveTo(cursor.time + step, shiftKey),
            'Home': () => this.moveTo(scale.from, shiftKey),
            'End': () => this.moveTo(scale.to, shiftKey),
            'ArrowUp': () => cursor.lane = Math.max(cursor.lane - 1, 0),
            'ArrowDown': () => cursor.lane = Math.min(cursor.lane + 1, lanes.length - 1),
            'n': () => this.moveTo(stops.find(time => time > cursor.time), false),
            'p': () => this.moveTo(stops.filter(time => time < cursor.time).pop(), false),
            'Enter': () => before && before.range && this.selectFound(before),
            '+': () => this.magnify(),
            'Escape': () => this.reset(),
        };
        if (!(key in actions))
            return false;
        actions[key]();
        if (!this.lanes.length)
            return true;
        const {lines} = this.findAtCursor() || {lines: [this.lanes[cursor.lane].name]};
        byId('timeline-status').textContent =
            [`${saySeconds(cursor.time, step)} s`, ...lines].filter(Boolean).join(' · ');
        this.draw();
        return true;
    }

    /**
	 * @param {CanvasRenderingContext2D} pen
	 * @param {number} height
	 */
    drawAxis(pen, height) {
        const scale = this.scale;
        const least = Math.max((scale.to - scale.from) * 90 / scale.width, 1);
        const power = 10 ** Math.floor(Math.log10(least));
        const step = power * ([1, 2, 5].find(factor => factor * power >= least) || 10);
        for (let time = Math.ceil(scale.from / step) * step; time < scale.to; time += step) {
            const x = Math.round(xOf(scale, time));
            const label = `${saySeconds(time, step)} s`;
            pen.fillStyle = styled('line');
            pen.fillRect(x, 2, 1, height);
            pen.fillStyle = styled('dim');
            if (x + 4 + pen.measureText(label).width < scale.left + scale.width)
                pen.fillText(label, x + 4, 9);
        }
    }

    /** @param {CanvasRenderingContext2D} pen */
    drawLanes(pen) {
        const {scale, cursor} = this;
        const isFocused = this.canvas.matches(':focus-visible');
        pen.save();
        pen.translate(0, AXIS_HEIGHT);
        this.lanes.forEach((lane, index) => {
            const hasCursor = isFocused && index === cursor.lane;
            pen.save();
            pen.beginPath();
            pen.rect(scale.left, 0, scale.width, lane.height);
            pen.clip();
            const remark = lane.draw(pen, scale);
            pen.restore();
            pen.fillStyle = styled(hasCursor ? 'accent' : 'text');
            drawLabel(pen, lane.name, 4, 8, scale.left - 10);
            if (hasCursor)
                pen.fillRect(xOf(scale, cursor.time) - 1, -3, 2, lane.height + 6);
            pen.fillStyle = styled('dim');
            drawLabel(pen, remark, 4, 23, scale.left - 10);
            pen.translate(0, lane.height + LANE_GAP);
        });
        pen.restore();
    }

    draw() {
        const {scale, range} = this;
        this.layOut();
        const height = this.lanes.reduce((sum, lane) => sum + lane.height + LANE_GAP, AXIS_HEIGHT);
        const pen = freshPen(this.canvas, height);
        const longest = Math.max(...this.lanes.map(lane => lane.name.length), 18);
        scale.left = Math.min(Math.ceil(6.7 * longest) + 12, this.canvas.clientWidth / 4);
        scale.width = this.canvas.clientWidth - scale.left;
        this.drawAxis(pen, height);
        this.drawLanes(pen);
        const isPart = range.from > scale.from || range.to < scale.to;
        if (isPart) {
            const [left, right] = [xOf(scale, range.from), xOf(scale, range.to)];
            pen.fillStyle = styled('accent');
            pen.fillRect(left - 1, 0, 1, height);
            pen.fillRect(right, 0, 1, height);
            pen.globalAlpha = 0.65;
            pen.fillStyle = styled('card');
            pen.fillRect(scale.left, AXIS_HEIGHT, left - 1 - scale.left, height);
            pen.fillRect(right + 1, AXIS_HEIGHT, scale.width, height);
        }
        enable('magnify', isPart);
        enable('all-time', range.to - range.from < this.end);
        for (const edge of /** @type {const} */ (['from', 'to'])) {
            inputById(edge).value = saySeconds(range[edge], this.slice);
            inputById(edge).removeAttribute('aria-invalid');
        }
    }
}
