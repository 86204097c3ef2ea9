// Prompts to try, each with the model that it asks for. With the default models the edits are mostly copied.

export const EXAMPLES = [
  {
    name: "Edit code",
    shows: "Rename a variable. Most of the answer is copied, many tokens at a time.",
    model: "auto",
    prompt: `Rename \`cart\` to \`basket\` in this code, and change nothing else.

\`\`\`python
def total(cart):
    cost = 0
    for item in cart:
        cost += item["price"] * item["count"]
    return cost

def cheapest(cart):
    if not cart:
        raise ValueError("nothing to buy")
    return min(cart, key=lambda i: i["price"])

def receipt(cart):
    lines = []
    for item in cart:
        name, count = item["name"], item["count"]
        lines.append(f"{count} x {name}")
    lines.append(f"Total: {total(cart):.2f}")
    return "\\n".join(lines)
\`\`\``,
  },
  {
    name: "Proofread",
    shows: "Mend the spelling of a notice. All that needs no change can be copied.",
    model: "auto",
    prompt: `Correct the spelling mistakes in this text, and change nothing else.

The village library will be closed for the first two weeks of March while the roof is repaired. During that time, you can return books through the slot beside the main door, and no fines will be charged for anything that falls due. The mobile library will stop in the market square every Wendesday morning, and it will carry any titles that you have reserved. If you need a quiet place to work, the school has offerred its reading room on weekday evenings. We are sorry for the trouble, and we look forward to welcoming you back to a warmer and drier biulding in the spring.`,
  },
  {
    name: "Label a list",
    shows: "Each review becomes a node of its own, and all of them are answered together.",
    model: "auto",
    prompt: `Classify each review as positive or negative.
1. The kettle boils in a minute and looks lovely.
2. The lid broke on the second day.
3. Delivery took three weeks, and nobody answered my emails.
4. Quiet, quick and easy to clean.
5. It makes the water taste of plastic.
6. I have bought a second one for my mother.`,
  },
  {
    name: "Ask an open question",
    shows: "Chooses the graph model: an outline, with its points written together. Usually weaker than a direct answer.",
    model: "graph",
    prompt: "How can a small team keep its codebase healthy?",
  },
];
