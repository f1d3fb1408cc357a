// Answers each line of JSON with one: {"encode": payload} with its bytes in hex, and {"decode": hex} with the payload.
const codec = require("sparkplug-payload").get("spBv1.0");
const plain = (key, value) => (value && value.toNumber ? value.toNumber() : value);

require("readline")
  .createInterface({ input: process.stdin })
  .on("line", (line) => {
    const { encode, decode } = JSON.parse(line);
    const answer = encode
      ? Buffer.from(codec.encodePayload(encode)).toString("hex")
      : codec.decodePayload(Buffer.from(decode, "hex"));
    console.log(JSON.stringify(answer, plain));
  });
