"""Where a script's opening paragraphs go in its notebook, and the few words that a notebook has of its own."""

# A paragraph's first words, and a text in the cell that it stands before. Any other follows the one above it.
PLACES = {
    "dm01_input": {"A network computes": "class Embedding", "BROADCASTING": "class PositionEncoding"},
    "dm02_encoder_element": {
        "Part 1": "def padding_mask",
        "Part 2": "def attention",
        "Part 3": "class MultiHeadAttention",
        "Part 4": "class FeedForward",
        "Part 5": "class LayerNorm",
        "Part 6": "def clones",
    },
    "dm03_encoder_sublayer": {"Why not BatchNorm": "Why not BatchNorm"},
    "dm04_encoder_layer": {"Nothing in this layer": "Shuffle the words"},
    "dm05_encoder": {"Sentences in a batch": "alone, and padded"},
    "dm06_decoder_layer": {"Attention gives one output": "Unequal lengths", "Give the layer": "class DecoderLayer"},
    "dm08_output": {"Guessing evenly": "The loss before training"},
    "dm09_transformer": {"The model is untrained": "Log-probabilities of"},
    "p0_reverse": {
        "Training repeats": "def train",
        "To use the model": "def greedy_decode",
        "Nobody": "def draw_attention",
    },
    "p1_text": {"First we SPLIT": "def split", "PAIRS is": "sys.argv ="},
    "p2_translate": {
        "Training repeats": "def train_epoch",
        "To translate": "def greedy_decode",
        "BLEU then": "def bleu",
        "PAIRS is": "sys.argv =",
    },
    "p3_sentiment": {
        "Accuracy alone": "def precision_recall_f1",
        "CSV is": "sys.argv =",
    },
    "p4_gpt": {"To write": "def sample", "Under the causal mask": "class KeyValueCache", "TEXT is": "sys.argv ="},
    "p5_llama": {"A chat model": "def chat_template", "Give the name": "sys.argv ="},
    "p6_lora": {"The model is one": "sys.argv ="},
    "p1b_subwords": {"We start from": "def learn_merges", "To encode": "class Subwords", "TEXT is": "sys.argv ="},
    "p2b_paper": {
        "The learning rate": "def learning_rate",
        "Papers report": "validation perplexity",
        "Greedy decoding": "def beam_search",
        "PAIRS is": "sys.argv =",
    },
    "p2c_ablation": {
        "Before the Transformer": "class GRUTranslator",
        "One run proves": "def t_test",
        "An ablation helps": "def show_table",
        "PAIRS is": "sys.argv =",
    },
    "p4b_optimizer": {
        "CROSS-ENTROPY": "def cross_entropy",
        "ADAM keeps": "class AdamW",
        "GRADIENT CLIPPING": "def clip_gradients",
        "The COSINE": "def cosine_schedule",
        "TEXT is": "sys.argv =",
    },
    "p7_bert": {
        "In the MASKED": "def mask_tokens",
        "In NEXT": "def sentence_pairs",
        "To FINE-TUNE": "class BertClassifier",
        "CSV is": "sys.argv =",
    },
    "p8_vision": {
        "We put one": "class VisionTransformer",
        "A convolutional": "def make_cnn",
        "FOLDER has": "sys.argv =",
    },
    "p9_forecast": {
        "Two leaks": "def split_points",
        "Second, we": "def scaling",
        "One step says": "class Forecaster",
        "Always compare": "class Recurrent",
        "CSV is": "sys.argv =",
    },
}

# A title's or a paragraph's first words, and the diagram of docs/images that follows it.
DIAGRAMS = {
    "Lesson 1:": "architecture",
    "Part 2, attention": "attention",
    "Part 3, multi-head": "split_heads",
    "Lesson 9:": "architecture",
}

WORDS = {
    "en": {
        "notice": "Made from `{file}`. Run the cells from top to bottom.",
        "walk": "To see this lesson's numbers for one sentence, open [the walk-through]({address}). That link needs "
        "Jupyter, started in the course's top folder. In VS Code, Colab or Kaggle, double-click "
        "`docs/walkthrough.html` in your download of the course, and go to lesson {lesson}.",
        "set-up": "The first cell finds the course: in a folder above this notebook, or else installed with pip. "
        "`--show` puts any figures here, as well as in `figures/`.",
        "missing": "This notebook needs the course's files and packages, and cannot find them.\n"
        "1. Download the whole course as a ZIP, from where you got this notebook. Put it beside this notebook.\n"
        "2. On Colab, upload it. In a new cell, run: %pip install ./NAME.zip\n"
        "3. Restart the kernel, and run this cell again. For Kaggle, see docs/notebooks/README.md in the ZIP.",
        "arguments": "It runs as it is. To use your own data or model, end the cell below with `sys.argv += {names}`, "
        "with your values in the quotes. A path starts from this notebook's folder.",
        "settings": "Names and settings",
        "experiment": "Run it",
        "figure": "Figure",
        "try": "Try",
        "how": "Change a cell, then run all the cells again. Undo each change before the next.",
        "answer": "Answer",
        "next": "Next: [{name}]({name}.ipynb)",
    },
    "zh": {
        "notice": "本页由 `{file}` 生成，请从上到下依次运行。中文由模型翻译，未经人工审校；代码与脚本完全相同。",
        "walk": "想看一个句子在这一课里的每个数，请打开[图解演示]({address})。"
        "这个链接需要从课程的最上层文件夹启动 Jupyter。"
        "如果用的是 VS Code、Colab 或 Kaggle，请双击下载的课程里的 `docs/walkthrough.html`，再跳到第 {lesson} 课。",
        "set-up": "第一个单元格负责找到课程代码：先在上级文件夹里找，找不到就用 pip 安装的版本。"
        "如果有图，`--show` 会让它显示在这里，同时保存到 `figures/`。",
        "missing": "这个 Notebook 需要课程的文件和依赖包，但没有找到。\n"
        "1. 到你获得本 Notebook 的地方，下载整个课程的 ZIP，放在本 Notebook 旁边；在 Colab 上请上传它。\n"
        "2. 在新的单元格里执行：%pip install ./文件名.zip\n"
        "3. 重启内核，再运行本单元格。Kaggle 的步骤见 ZIP 里的 docs/zh.md。",
        "arguments": "不做任何修改就能运行。要换成自己的数据或模型，请在下面的代码单元格末尾加上 "
        "`sys.argv += {names}`，并替换引号里的内容。相对路径从本 Notebook 所在的文件夹算起。",
        "code": "下面的代码：",
        "settings": "名称与设置",
        "experiment": "动手运行",
        "figure": "画图",
        "try": "试一试",
        "how": "修改单元格后，请重新运行全部单元格。做下一题之前，先撤销上一题的改动。",
        "answer": "答案",
        "next": "下一篇：[{name}]({name}.ipynb)",
    },
}
