//! Recognises a reply that only says what the model is about to do.

use forgeguard_syntax::words::is_in;

/// A longer reply has said something besides what it is about to do.
pub(crate) const MAX_ANNOUNCEMENT_BYTES: usize = 400;
/// How many words may stand between an intent and its verb, as in "I'll go ahead and run".
const MAX_GAP_WORDS: usize = 3;
const INTENTS: [&str; 7] =
    ["i'll", "i will", "let me", "let's", "i'm going to", "i am going to", "i need to"];
const VERBS: &str = "apply call check create delete edit examine execute fetch find fix get inspect invoke \
    list look open query read retrieve retry run search send try update verify write";
/// Words that put the deed off, make it depend on the user, or deny it.
const RESERVATIONS: &str = "after always forward future if later never no not once started tomorrow unless until when whenever your";

/// The same for another language, in which the verb may stand anywhere. Each list has bars between its phrases,
/// and a blank in a phrase is the edge of a word.
struct Language {
    intents: &'static str,
    /// One may need a thing from the user, so this counts only right before a verb.
    needs: &'static str,
    verbs: &'static str,
    reservations: &'static str,
}

const LANGUAGES: [Language; 9] = [
    Language {
        intents: "我先|我将|我將|我来|我來|我会|我會|我去|让我|讓我|我现在|我現在|我马上|我这就",
        needs: "我需要",
        verbs: "读|讀|看|查|搜|调用|調用|运行|運行|执行|執行|获取|獲取|打开|打開|修改|创建|創建|写入|寫入|列出",
        reservations: "如果|若|不|没|沒|请|請|以后|以後|之后|之後|已|时|時",
    },
    Language {
        intents: "確認します|調べます|みます|みましょう|いたします|まず|これから|では|今から",
        needs: "",
        verbs: "確認します|確認いたします|調べます|調べいたします|てみま|でみま|読み込みます|読みます|検索します|実行します|取得します|修正します|作成します",
        reservations: "場合|なら|れば|たら|ません|ください|後で|今後",
    },
    Language {
        intents: "겠습니다|게요",
        needs: "",
        verbs: "확인|읽|검색|조회|실행|호출|찾|가져|살펴|수정|생성",
        reservations: "면 |않|나중|앞으로|주세요",
    },
    Language {
        intents: " voy a | vamos a | déjame | permíteme ",
        needs: " necesito",
        verbs: " busca| consulta| comproba| crea| edita| ejecuta| leer| llama| obtener| revisa| verifica| abrir",
        reservations: " no | si | cuando | después | nunca | que me ",
    },
    Language {
        intents: " vou | vamos | deixe me | deixa eu ",
        needs: " preciso",
        verbs: " busca| chama| consulta| cria| edita| executa| ler | obter | procura| verifica| abrir",
        reservations: " não | se | quando | depois | nunca | você ",
    },
    Language {
        intents: " je vais | laissez moi | laisse moi | allons ",
        needs: " je dois",
        verbs: " appeler| chercher| consulter| créer| exécuter| lancer| lire | modifier| ouvrir| rechercher| récupérer| vérifier",
        reservations: " ne | pas | si | quand | après | dès | jamais ",
    },
    Language {
        intents: " ich werde | werde ich | lass mich | lassen sie mich | ich muss | ich prüfe | ich lese | ich schaue | ich suche ",
        needs: "",
        verbs: " abruf| aufruf| ausführ| erstell| lese| nachseh| öffne| prüfe| schaue| suche| überprüf",
        reservations: " nicht | gern| kein| wenn | falls | sobald | später | nie ",
    },
    Language {
        intents: " ora | adesso | fammi | lasciami | vado a ",
        needs: " devo",
        verbs: " cerco | cercare | controllo | controllare | eseguo | eseguire | leggo | leggere | verifico | verificare ",
        reservations: " non | se | quando | dopo | mai | puoi | può ",
    },
    Language {
        intents: " я | сейчас | сначала | давайте | теперь ",
        needs: "",
        verbs: " вызову | выполню | запущу | найду | открою | получу | посмотрю | посмотрим | поищу | проверю | проверим | прочитаю | создам ",
        reservations: " не | если | когда | после | позже ",
    },
];

/// Whether a short reply ends on what the model is about to do.
pub(crate) fn only_announces(text: &str) -> bool {
    let text = text.trim();
    if text.len() > MAX_ANNOUNCEMENT_BYTES || text.contains(['?', '？']) || text.contains("```") {
        return false;
    }
    let text = text.to_lowercase().replace('’', "'").replace(". ", "\n").replace("! ", "\n");
    let sentence = text
        .trim_end_matches(['。', '！', '：'])
        .rsplit(['\n', '。', '！'])
        .next()
        .unwrap_or_default();
    // After a colon comes the thing itself, as in "Let me check: 12 times 12 is 144."
    if sentence.contains(": ") || sentence.contains('：') {
        return false;
    }
    let spaced = format!(" {} ", words(sentence).collect::<Vec<_>>().join(" "));
    let has = |phrases: &str| phrases.split('|').any(|phrase| spaced.contains(phrase));
    announces_in_english(sentence)
        || LANGUAGES.iter().any(|language| {
            let needs_to = |verb: &str| {
                !language.needs.is_empty() && spaced.contains(&[language.needs, verb].concat())
            };
            (has(language.intents) && has(language.verbs)
                || language.verbs.split('|').any(needs_to))
                && !has(language.reservations)
        })
}

fn announces_in_english(sentence: &str) -> bool {
    // One may use metric units as well as a tool.
    let names_tool =
        sentence.contains('_') || words(sentence).any(|word| is_in("tool function", word));
    let mut deeds = INTENTS.iter().filter_map(|intent| Some(sentence.split_once(intent)?.1));
    !words(sentence).any(|word| is_in(RESERVATIONS, word))
        && deeds.any(|deed| {
            words(deed)
                .take(MAX_GAP_WORDS + 1)
                .take_while(|word| *word != "know")
                .any(|word| is_in(VERBS, word) || word == "use" && names_tool)
        })
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_ends_on_its_next_step_only_announces() {
        for text in [
            "Let me check the weather in Oslo.",
            "Sure! I’ll go ahead and read src/main.rs now:",
            "The import is missing. Now I need to edit the file...",
            "I will use the get_weather tool.",
            "好的，我来查询一下天气。",
            "設定ファイルを確認します。",
            "먼저 파일을 읽어 보겠습니다.",
            "Voy a buscar el pedido.",
            "Necesito leer el archivo.",
            "Vou verificar o arquivo.",
            "D’accord, je vais lire le fichier.",
            "Ich werde zuerst die Datei lesen.",
            "Ora controllo il file.",
            "Сейчас проверю файл.",
        ] {
            assert!(only_announces(text), "{text}");
        }
    }

    #[test]
    fn an_answer_a_question_or_an_offer_does_not() {
        for text in [
            "Let me check. It is 4 degrees in Oslo.",
            "Let me check: 12 times 12 is 144.",
            "Done. Let me know what to look at next.",
            "I'll run the tests once you confirm.",
            "I will not delete that folder.",
            "Which file? I'll read it.",
            "I'll be glad to help.",
            "I will use metric units from now on.",
            "I ran the tests and they pass.",
            "我已经读取了配置文件。",
            "如果需要，我会检查日志。",
            "ファイルを確認しました。",
            "この関数はファイルを検索します。",
            "No voy a borrar nada.",
            "Necesito el número de pedido para buscarlo.",
            "我需要订单号才能查询。",
            "Je vais bien, merci.",
            "Ich werde die Datei nicht lesen.",
            "Если нужно, я проверю файл.",
        ] {
            assert!(!only_announces(text), "{text}");
        }
    }
}
