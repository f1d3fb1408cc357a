// What the flow's function node calls: one stage's graph on one message, as plain_script.py does.
const path = require("path");
const ort = require("onnxruntime-node");

const folder = process.env.GRAPHS;
const line = require(path.join(folder, "line.json"));
const options = { intraOpNumThreads: 1, interOpNumThreads: 1 };
const stages = new Map(line.stages.map((stage, number) => [`${line.root}in/${stage.name}`, { ...stage, number }]));
const ready = Promise.all([...stages.values()].map(async (stage) => {
    stage.session = await ort.InferenceSession.create(path.join(folder, stage.graph), options);
}));
// For each part in flight, the promise of its last stage's outputs.
const upstream = new Map();

async function run(stage, values, before) {
    await ready;
    const width = stage.signals.length;
    const features = new Float32Array(line.views * width);
    stage.signals.forEach((name, column) => { features[column] = values[name]; });
    for (let view = 1; view < line.views; view++) features.copyWithin(view * width, 0, width);
    const inputs = { features: new ort.Tensor("float32", features, [1, features.length]) };
    if (before) inputs.upstream = (await before)[stage.session.outputNames[0]];
    return stage.session.run(inputs);
}

module.exports = async function score(topic, { part, values }) {
    const stage = stages.get(topic);
    const running = run(stage, values, upstream.get(part));
    if (stage.number + 1 < stages.size) upstream.set(part, running);
    else upstream.delete(part);
    const estimates = (await running)[stage.session.outputNames[1]].data;
    const quality = {};
    stage.quality.forEach((name, column) => { quality[name] = { value: estimates[column] }; });
    return { topic: `${line.root}estimate/${stage.name}`, payload: { part, stage: stage.name, quality } };
};
