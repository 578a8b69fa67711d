// The flame graph, with its root on top. Only frames that can be seen are ever made or drawn.

/**
 * @typedef {object} Frame
 * @property {number} id Of its name; -1 for the root.
 * @property {number} value Its width.
 * @property {() => Frame[]} expand
 * @property {() => string[]} describe
 * @property {() => string} color
 * @property {string} [sign] What stands before its name.
 * @property {Frame} [parent]
 * @property {Frame[]} [children] Widest first.
 */

/**
 * @typedef {object} Box
 * @property {Frame} frame
 * @property {number} left
 * @property {number} width
 * @property {number} [crumbs] Where its children begin that are too narrow to draw, and
 * @property {number} [crumbsWidth] what they come to. Left empty, that would look like self cost.
 */

const FRAME_HEIGHT = 18;
const NARROWEST_FRAME = 0.5;

/** @param {Frame} frame */
function childrenOf(frame) {
    if (!frame.children) {
        frame.children = frame.expand().filter(child => child.value > 0);
        frame.children.sort((a, b) => b.value - a.value);
        for (const child of frame.children)
            child.parent = frame;
    }
    return frame.children;
}

/** @param {Frame|undefined} frame From the root to it. */
function pathTo(frame) {
    const path = [];
    for (; frame; frame = frame.parent)
        path.push(frame);
    return path.reverse();
}

/** @type {(root: Frame, other: Frame) => Frame} As near as this tree comes to another's frame. */
const counterpart = (root, other) => {
    for (const step of pathTo(other).slice(1)) {
        const child = childrenOf(root).find(each => each.id === step.id);
        if (!child)
            break;
        root = child;
    }
    return root;
};

/**
 * @param {Box} box
 * @param {number} scale
 */
function boxesBelow(box, scale) {
    /** @type {Box[]} */
    const boxes = [];
    box.crumbs = box.left;
    box.crumbsWidth = 0;
    for (const frame of childrenOf(box.frame)) {
        const width = frame.value * scale;
        if (width >= NARROWEST_FRAME) {
            boxes.push({frame, left: box.crumbs, width});
            box.crumbs += width;
        } else {
            box.crumbsWidth += width;
        }
    }
    return boxes;
}

class FlameGraph {
    /**
	 * @param {FrameName[]} names
	 * @param {Frame} root
	 */
    constructor(names, root) {
        this.names = names;
        this.root = this.zoomed = this.current = root;
        /** @type {Box[][]} */
        this.rows = [];
        /** @type {?boolean[]} By the id of a name. */
        this.matches = null;
        this.view = byId('flame');
        this.canvas = /** @type {HTMLCanvasElement} */ (byId('flame-canvas'));
        this.listen();
    }

    listen() {
        this.view.addEventListener('scroll', () => this.draw());
        this.view.addEventListener('focus', () => this.draw());
        this.view.addEventListener('blur', () => this.draw());
        this.view.addEventListener('keydown', event => {
            if (!isShortcut(event) && this.press(event.key))
                event.preventDefault();
        });
        this.canvas.addEventListener('mousemove', event => {
            const frame = this.frameAt(event);
            showTip(frame ? this.describe(frame) : [], event);
        });
        this.canvas.addEventListener('mouseleave', () => showTip([]));
        this.canvas.addEventListener('click', event => {
            const frame = this.frameAt(event);
            if (frame)
                this.zoom(frame);
        });
        byId('unzoom').addEventListener('click', () => this.zoom(this.root));
        byId('search').addEventListener('keydown', event => {
            if (event.key === 'Enter')
                this.nextMatch();
        });
    }

    /**
	 * @param {Frame} root
	 * @param {boolean} keepsPlace
	 */
    show(root, keepsPlace) {
        this.root = root;
        this.zoomed = keepsPlace ? counterpart(root, this.zoomed) : root;
        this.current = keepsPlace ? counterpart(root, this.current) : root;
        this.layOut();
        if (keepsPlace)
            this.tell();
        else
            this.moveTo(root);
    }

    /** @param {Frame} frame */
    nameOf(frame) {
        return frame.id < 0 ? 'all' : this.names[frame.id][0];
    }

    /** @param {Frame} frame */
    describe(frame) {
        const origin = frame.id < 0 ? '' : this.names[frame.id].slice(2).join(' ').trim();
        return [this.nameOf(frame), ...frame.describe(), origin].filter(Boolean);
    }

    tell() {
        byId('flame-status').textContent = this.describe(this.current).join(' · ');
    }

    /** @param {MouseEvent} event */
    frameAt(event) {
        const row = this.rows[Math.floor((event.offsetY + this.view.scrollTop) / FRAME_HEIGHT)];
        const box = (row || []).find(
            ({left, width}) => event.offsetX >= left && event.offsetX < left + width);
        return box && box.frame;
    }

    layOut() {
        const whole = this.canvas.clientWidth;
        const scale = whole / this.zoomed.value;
        this.rows = pathTo(this.zoomed).map(frame => [{frame, left: 0, width: whole}]);
        for (let above = this.rows[this.rows.length - 1]; above.length;) {
            const row = above.flatMap(box => boxesBelow(box, scale));
            this.rows.push(above = row);
        }
        byId('flame-height').style.height = `${Math.max(this.rows.length, 7) * FRAME_HEIGHT}px`;
        enable('unzoom', this.zoomed !== this.root);
        this.draw();
    }

    draw() {
        const top = this.view.scrollTop;
        const height = Math.min(this.view.clientHeight, byId('flame-height').offsetHeight);
        const pen = freshPen(this.canvas, height);
        const [ink, dim] = [styled('text'), styled('dim')];
        const zoomDepth = pathTo(this.zoomed).length - 1;
        const isFocused = this.view.matches(':focus-visible') || Boolean(this.matches);
        const first = Math.floor(top / FRAME_HEIGHT);
        this.rows.slice(first, first + height / FRAME_HEIGHT + 2).forEach((row, index) => {
            const y = (first + index) * FRAME_HEIGHT - top;
            for (const {frame, left, width, crumbs = 0, crumbsWidth = 0} of row) {
                pen.globalAlpha = 0.25;
                pen.fillStyle = dim;
                pen.fillRect(crumbs, y + FRAME_HEIGHT, crumbsWidth, FRAME_HEIGHT / 3);
                const isMatch = this.matches && this.matches[frame.id];
                const isFaint = !isMatch && (this.matches || first + index < zoomDepth);
                pen.globalAlpha = isFaint ? 0.4 : 1;
                pen.fillStyle = isMatch ? tint(275, 1.1) : frame.color();
                pen.fillRect(left, y, width - (width > 3 ? 1 : 0), FRAME_HEIGHT - 1);
                pen.globalAlpha = isFaint ? 0.8 : 1;
                pen.fillStyle = pen.strokeStyle = ink;
                drawLabel(pen, (frame.sign || '') + this.nameOf(frame), left + 4,
                    y + FRAME_HEIGHT / 2, width - 8);
                pen.lineWidth = 2;
                if (isFocused && frame === this.current)
                    pen.strokeRect(left + 1, y + 1, width - 3, FRAME_HEIGHT - 3);
            }
        });
    }

    /** @param {Frame|undefined} frame */
    moveTo(frame) {
        if (!frame)
            return;
        const top = (pathTo(frame).length - 1) * FRAME_HEIGHT;
        const least = top + 2 * FRAME_HEIGHT - this.view.clientHeight;
        this.view.scrollTop = clamp(this.view.scrollTop, least, top - FRAME_HEIGHT);
        this.current = frame;
        this.tell();
        this.draw();
    }

    /** @param {Frame} frame */
    zoom(frame) {
        this.zoomed = frame;
        this.layOut();
        this.moveTo(frame);
        showTip([]);
    }

    nextMatch() {
        const matches = this.matches;
        const frames = this.rows.flat().map(box => box.frame);
        const after = frames.slice(frames.indexOf(this.current) + 1);
        this.moveTo([...after, ...frames].find(frame => matches && matches[frame.id]));
    }

    /** @param {string} key Whether it meant something. */
    press(key) {
        const depth = pathTo(this.current).length - 1;
        const row = (this.rows[depth] || []).map(box => box.frame);
        const below = (this.rows[depth + 1] || []).map(box => box.frame);
        /** @type {Record<string, () => void>} */
        const actions = {
            ArrowUp: () => this.moveTo(this.current.parent),
            ArrowDown: () => this.moveTo(below.find(frame => frame.parent === this.current)),
            ArrowLeft: () => this.moveTo(row[row.indexOf(this.current) - 1]),
            ArrowRight: () => this.moveTo(row[row.indexOf(this.current) + 1]),
            Enter: () => this.zoom(this.current),
            Backspace: () => this.zoom(this.zoomed.parent || this.root),
            Escape: () => this.zoom(this.root),
        };
        if (key in actions)
            actions[key]();
        return key in actions;
    }
}
